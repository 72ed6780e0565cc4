"""Pure decisions about the routes: which are open, and what each would install."""
