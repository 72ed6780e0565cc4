"""What a user should hear before a machine is rented, although it works."""

import os
import time

from llamalift.plan.job import EXPOSED
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import possible_routes
from llamalift.plan.server.build_flags import doubtful_flags
from llamalift.plan.support import unknown_to_tables
from llamalift.plan.work import loss_warning
from llamalift.project.project import Project
from llamalift.project.reap_state import last_success

CI_VARIABLES = ("CI", "GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "JENKINS_URL", "TF_BUILD")
REAP_GAP = 3600
_FEW_CPUS = (
    "The first job compiles llama.cpp, which on a site's default of one CPU can outlast the job. A "
    "build that is cut starts again, so set machine.slurm.cpus."
)


def list_warnings(project: Project, plan: Plan, shared_state: bool) -> list[str]:
    """Return the warnings about the models, and then those about the machine."""
    about_models = [*unknown_to_tables(plan), *doubtful_flags(plan)]
    return [*about_models, *_about_the_machine(project, plan, shared_state)]


cautions = list_warnings  # TRANSITION


def _about_the_machine(project: Project, plan: Plan, shared_state: bool) -> list[str]:
    machine, guard, found = plan.machine, plan.guard, []
    if plan.job:
        unused = "guard has no effect on a job, which ends after machine.slurm.hours."
        slow = possible_routes(plan.engine) == ["source"] and not plan.job.allocation.cpus
        return [unused] * guard.limited + [EXPOSED] * plan.job.exposed + [_FEW_CPUS] * slow
    if not machine.rented:
        return ["guard has no effect here, since nothing is rented."] * guard.limited
    on_ci = any(os.environ.get(n, "").lower() not in ("", "0", "false") for n in CI_VARIABLES)
    if on_ci and not shared_state:
        found.append(
            "THIS IS A CI RUNNER, AND THE STATE IS LOCAL. When the job ends the state is lost, and "
            "a machine that was not taken down BILLS UNSEEN. Run `llamalift init --backend URL` "
            "and commit the result; set guard.max_hours and guard.on_failure: destroy."
        )
    if guard.enforcer == "reap" and time.time() - (last_success(project) or 0) > REAP_GAP:
        found.append(
            "guard.enforce is reap, and no `reap` has succeeded in the last hour, so nothing will "
            "stop the machine. Run `llamalift reap --install`."
        )
    if warning := loss_warning(machine, guard, plan.keep):
        found.append(warning)
    if "aws" in machine.clouds and machine.address == "public" and not machine.allow_ssh_from:
        found.append("On aws, SSH is open to every address. machine.allow_ssh_from narrows it.")
    if "lambda" in machine.clouds and (ports := plan.server.public_ports):
        found.append(
            f"Lambda's firewall is the account's, so we leave it alone: open port {ports[0]} in "
            "its console."
        )
    return found
