"""Finding all that bills, and stopping what is overdue."""
