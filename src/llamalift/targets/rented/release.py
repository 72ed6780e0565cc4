"""TRANSITION."""

from llamalift.targets.legacy import Ending as Ending
from llamalift.targets.legacy import billing_notice as billing_notice
from llamalift.targets.legacy import clean_own_host as clean_own_host
from llamalift.targets.legacy import end_machine as end_machine
from llamalift.targets.legacy import has_ended as has_ended
from llamalift.targets.legacy import release as release
from llamalift.targets.legacy import status_of as status_of
from llamalift.targets.legacy import stop as stop
from llamalift.targets.legacy import tidy as tidy
