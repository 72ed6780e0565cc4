"""`llamalift.serve` and `llamalift.up`: a server for the length of a `with` block.

The workflows run in a process of their own, the keeper. Ctrl-C does not reach it, and it stops what
it has started once the block is left or the user's program has died.
"""
