"""The stack file, read into validated models."""
