"""Old names."""  # TRANSITION

from typing import Any

from llamalift.onhost.server.logs.evidence import LOG_BYTES, find_last_unit
from llamalift.onhost.server.logs.evidence import describe_container_ending as container_ending
from llamalift.onhost.server.logs.evidence import read_last_start as last_start
from llamalift.onhost.server.logs.evidence import read_log_ends as log_of
from llamalift.onhost.server.logs.evidence import read_previous_start as previous_start

last_unit: Any = find_last_unit
__all__ = ["LOG_BYTES", "container_ending", "last_start", "last_unit", "log_of", "previous_start"]
