"""The server's log: writing it within a bound, following it, and what it says of an ending."""
