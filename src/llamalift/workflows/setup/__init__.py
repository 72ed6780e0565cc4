"""Making a project, and readying it for plain Pulumi and Fabric."""
