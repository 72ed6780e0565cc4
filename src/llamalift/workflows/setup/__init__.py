"""Making a project, showing its stack files, and readying it for plain Pulumi and Fabric."""
