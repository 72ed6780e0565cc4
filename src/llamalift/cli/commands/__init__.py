"""The commands' flags. Each imports what does its work only when it is run."""
