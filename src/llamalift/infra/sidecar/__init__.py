"""The sidecar: one process that is both the program and the plugin of one `pulumi up`.

Left to itself, Pulumi starts the program, which plans the stack, and then the plugin. Each takes
most of a second to load. The sidecar loads while `llamalift up` plans, and is handed that plan.
Pulumi reaches it as it does any inline program and any provider that is already running.
"""
