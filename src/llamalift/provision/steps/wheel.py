"""Steps that get the bindings' wheel ready while apt installs CUDA.

apt has not yet said which CUDA it has, so they guess that it has the best. If the guess is wrong,
the step engine installs the right wheel.
"""

from llamalift.debug import log_swallowed
from llamalift.onhost.install.engine import read_notes
from llamalift.onhost.install.pip import make_venv
from llamalift.onhost.install.wheels import NoWheel
from llamalift.onhost.system import operations
from llamalift.plan.routes.bindings import index_name
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine.bindings import download_wheel, fill_venv, wheel_folder
from llamalift.provision.engine.toolkits import cuda_choices
from llamalift.values.progress import Report


def prefetch_wheel(context: StepContext, report: Report) -> Outcome:
    """Download the bindings' wheel."""
    index = _best_index(context)
    on_cuda = context.backend == "cuda"
    if context.agent.call(read_notes, folder=f"{wheel_folder(context, index)}/venv") is not None:
        return Outcome(changed=False, text=f"the {index} wheel is installed")
    if on_cuda and not context.facts.can_install:
        return Outcome(changed=False, text="left until the host's CUDA is known")
    try:
        download_wheel(context, index, report)
    except NoWheel as error:
        if not on_cuda:
            raise
        log_swallowed(error)
        return Outcome(changed=True, text=f"there is no {index} wheel")
    context.found.fetched_wheel = index
    return Outcome(changed=True, text=f"downloaded the {index} wheel")


def prepare_venv(context: StepContext, report: Report) -> Outcome:
    """Make a virtual environment for that wheel."""
    agent = context.agent
    folder = f"{wheel_folder(context, _best_index(context))}/venv"
    if agent.call(read_notes, folder=folder) is not None or "engine" in agent.call(
        operations.list_running
    ):
        return Outcome(changed=False, text="it is there")
    agent.start(make_venv, name="venv", report=report)(folder=folder)
    return Outcome(changed=True, text="made a virtual environment")


def preinstall_wheel(context: StepContext, report: Report) -> Outcome:
    """Install the wheel there, with what it needs."""
    index = context.found.fetched_wheel
    if index is None:
        return Outcome(changed=False, text="left to the step engine")
    fill_venv(context, index, report)
    return Outcome(changed=True, text="installed the wheel and what it needs")


def _best_index(context: StepContext) -> str:
    cuda = cuda_choices(context)[0] if context.backend == "cuda" else None
    return index_name(context.backend, cuda)
