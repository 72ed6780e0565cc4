"""`down`: stopping machines, and knowing that they have stopped. Read `workflow.py` first.

It needs neither the stack file nor a live host, and can do without Pulumi and its passphrase.
"""
