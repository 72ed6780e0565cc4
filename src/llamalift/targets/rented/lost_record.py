"""Finding the machine of a launch record that cannot be read, without Pulumi's state."""

from llamalift.clouds import NAMES, open_cloud
from llamalift.clouds.protocol import OWNER_TAG, STACK_TAG, Listed
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.project.keys import public_key
from llamalift.project.project import DEFAULT_NAME, Project
from llamalift.project.records import Damaged
from llamalift.spec.load import load_spec
from llamalift.values.machine import Machine


def list_billing() -> list[tuple[str, Listed]]:
    """Return what bills, each with its cloud's name, on the clouds that have a key and answer."""
    found = []
    for name in NAMES:
        with suppress(LlamaliftError):
            if (cloud := open_cloud(name)).has_key():
                found += [(name, listed) for listed in cloud.billing()]
    return found


def find_tagged(project: Project, stack: str, cloud: str, listed: Listed) -> Machine | None:
    """Return a listed machine if its tags prove it the stack's. It has no offer."""
    label = listed.tags.get(STACK_TAG, "")
    if label.rpartition("-")[0] != stack:
        return None
    with suppress(OSError, ValueError):
        key = public_key((project.state / "ssh" / "id_ed25519").read_text())
        name = DEFAULT_NAME if label == project.label(stack) else ""
        machine = Machine(
            stack=stack, name=name, label=label, cloud=cloud, id=listed.id, public_key=key
        )
        if listed.tags.get(OWNER_TAG) == machine.owner:
            return machine
    return None


def guess_own_host(project: Project, record: Damaged) -> Machine | None:
    """Return the `local` or `ssh` host that the stack file names, where the server may be."""
    stack = record.stack
    with suppress(BadInput):
        wanted = load_spec(project.stack_file(stack)).machine
        if wanted.cloud in ("local", "ssh") and record.is_of(stack, DEFAULT_NAME):
            label = project.label(stack)
            return Machine(
                stack=stack,
                name=DEFAULT_NAME,
                label=label,
                cloud=wanted.clouds[0],
                id=label,
                address=wanted.login,
            )
    return None
