"""`scripts/test --gpu`: the story of a server, on this computer's own GPU."""
