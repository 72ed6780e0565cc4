"""Getting a Pulumi that works, and making it run llamalift's Python."""
