"""Having Pulumi read the stack's state while Python still imports the rest of `up`.

The two take about as long as each other, and together are much of an `up` with nothing to do. So
this module must import nothing that is slow to load.
"""

from llamalift.infra.driver.workspace import export_ahead

__all__ = ["export_ahead"]
