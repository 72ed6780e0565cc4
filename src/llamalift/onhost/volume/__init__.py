"""The volume that keeps a stack's models and its engine from one machine to the next."""
