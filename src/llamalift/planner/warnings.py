"""What a user should hear before a machine is rented, although the plan works."""

import os
import time

from llamalift.debug import has_url_secret
from llamalift.plan.model_options.adapters import other_base_warnings
from llamalift.plan.plan import Plan
from llamalift.plan.server.build_flags import doubtful_flags
from llamalift.plan.support import unknown_feature_warnings
from llamalift.planner.named_files import host_file_warnings
from llamalift.project.project import Project
from llamalift.project.reap_state import last_success
from llamalift.targets.kinds import target_for
from llamalift.values.intent import Intent

CI_VARIABLES = ("CI", "GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "JENKINS_URL", "TF_BUILD")
REAP_GAP = 3600
"""The seconds since its last success after which `reap` is no longer relied on."""
REAP_NOT_RUNNING = (
    "guard.enforce is reap, and no `reap` has succeeded in the last hour, so nothing will stop the "
    "machine. Run `llamalift reap --install`."
)
_MIRROR_IN_THE_CLEAR = (
    "seems to hold a login or a token, which Pulumi stores and shows in the clear. Keep it in the "
    "host's own settings instead, such as ~/.netrc for pip, or use a mirror that needs none."
)
_STATE_LOST_ON_CI = (
    "THIS IS A CI RUNNER, AND THE STATE IS LOCAL. When the job ends the state is lost, and a "
    "machine that was not taken down BILLS UNSEEN. Run `llamalift init --backend URL` and commit "
    "the result; set guard.max_hours and guard.on_failure: destroy."
)


def list_warnings(project: Project, plan: Plan, *, shared_state: bool) -> list[str]:
    """Return the warnings about the models, and then those about the machine.

    `shared_state` says that Pulumi's state is in a backend that outlives this computer.
    """
    target = target_for(project, plan, Intent())
    warnings = [*unknown_feature_warnings(plan), *doubtful_flags(plan), *mirror_warnings(plan)]
    warnings += _script_warnings(plan)
    warnings += [each for model in plan.models for each in other_base_warnings(model.locked)]
    warnings += host_file_warnings(plan)
    warnings += _unread_variable_warnings(plan)
    if target.traits.billed:
        if _is_on_ci() and not shared_state:
            warnings.append(_STATE_LOST_ON_CI)
        if plan.guard.enforcer == "reap" and is_reap_late(last_success(project)):
            warnings.append(REAP_NOT_RUNNING)
    return [*warnings, *target.warnings(plan)]


def mirror_warnings(plan: Plan) -> list[str]:
    """Return a warning for each mirror whose address may hold a secret."""
    keys = [key for key, address in plan.mirrors if address and has_url_secret(address)]
    return [f"mirrors.{key} {_MIRROR_IN_THE_CLEAR}" for key in keys]


def is_reap_late(succeeded_at: float | None) -> bool:
    """Return whether a `reap` that last succeeded then, or never, can no longer be relied on."""
    return time.time() - (succeeded_at or 0) > REAP_GAP


def _script_warnings(plan: Plan) -> list[str]:
    used = {part.locked.scripts for part in plan.parts}
    return [
        f"llama.cpp {scripts.build}'s scripts convert, since those of the engine's own build, "
        f"{scripts.instead_of}, could not be fetched from its git repository. Once that can be "
        "reached (mirrors.llama_cpp), run `llamalift lock`."
        for scripts in used
        if scripts and scripts.instead_of
    ]


def _unread_variable_warnings(plan: Plan) -> list[str]:
    """Return a warning for each name with a `${` that neither llamalift nor the host reads."""
    names = [("models.alias", model.alias) for model in plan.models]
    names.append(("cache.bucket", plan.cache.bucket or ""))
    return [
        f"{key} is {name} as it stands, since no variable is put in there."
        for key, name in names
        if "${" in name
    ]


def _is_on_ci() -> bool:
    return any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in CI_VARIABLES)
