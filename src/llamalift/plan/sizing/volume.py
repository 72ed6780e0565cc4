"""How large a stack's volume has to be."""

import math

from llamalift.plan.plan import Plan
from llamalift.plan.sizing.capacity import disk_bytes
from llamalift.plan.sizing.conversion import conversion_need
from llamalift.spec.fields import BadKey
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.clouds import CLOUDS
from llamalift.values.machine import Offer

# A small engine, and two of the largest: the bindings with CUDA's libraries.
_LEAST_ENGINE_GB = 1
_TWO_ENGINES_GB = 14
_FILE_SYSTEM_SHARE = 1.03


def has_volume(wanted: MachineSpec, offer: Offer) -> bool:
    """Return whether the models of an offer's machine would lie on a volume, not on its disk."""
    return bool(wanted.volume) and "volume" in CLOUDS[offer.cloud].keys


def least_volume_gb(plan: Plan) -> int:
    """Return the GB that the models, their conversion and the engine take."""
    making = conversion_need(plan.parts_made_on_machine).disk_bytes
    return (
        math.ceil((disk_bytes(plan.models) + making) * _FILE_SYSTEM_SHARE / 1e9) + _LEAST_ENGINE_GB
    )


def new_volume_gb(plan: Plan) -> int:
    """Return the size of a volume that is to be made. Refuse a given size that is too small.

    With `volume: true` the models and the engine count twice, since a changed one is fetched
    before the old one goes.
    """
    least = least_volume_gb(plan)
    given = plan.machine.volume_gb
    if given is None:
        roomy = least + disk_bytes(plan.models) / 1e9 + _TWO_ENGINES_GB
        return math.ceil(roomy / 10) * 10
    if given < least:
        raise BadKey(
            "machine.volume",
            f"{given} GB is too small: the models and the engine take {least} GB. Write at least "
            "that, or true.",
        )
    return given
