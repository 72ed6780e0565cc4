"""Finding, configuring and running the Pulumi CLI."""
