"""One file for each section of a stack file."""
