"""What the routes and the steps share to put an engine on a host."""
