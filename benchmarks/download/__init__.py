"""The download benchmark."""
