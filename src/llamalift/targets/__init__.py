"""A machine's life, from acquiring it to releasing it, for each kind of machine.

Start at `protocol.Target`. `kinds.target_for` picks the class for a machine or a plan, `decide`
says what `up` does with a machine, and `acquire` does it.
"""
