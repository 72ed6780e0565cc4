"""A benchmark's findings, as files and as a page."""
