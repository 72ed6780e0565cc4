"""Pure decisions: from frozen values to frozen values."""
