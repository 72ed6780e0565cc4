"""From the text of a stack file and of its bases to plain data, with the line of each value."""
