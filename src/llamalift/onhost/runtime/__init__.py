"""How the agent takes requests and answers them."""
