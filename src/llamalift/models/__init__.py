"""Model sources, resolved to files, checksums and shapes."""
