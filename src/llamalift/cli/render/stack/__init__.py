"""The text and JSON of the commands that follow a stack's life: plan, up, status and down."""
