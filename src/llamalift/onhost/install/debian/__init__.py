"""What llamalift changes as root on Debian and Ubuntu: packages, and their settings."""
