"""The Pulumi component, its provider plugin, and driving Pulumi."""
