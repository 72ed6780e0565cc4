"""llama.cpp's own prebuilt CUDA program, which needs only the driver."""

import re

from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.files import fingerprint
from llamalift.models.sources import web
from llamalift.onhost.install import prebuilt
from llamalift.onhost.install.engine import read_notes
from llamalift.plan.plan import Plan
from llamalift.plan.routes.prebuilt import bucket_url, program_path
from llamalift.plan.routes.versions import PINNED_PROGRAM
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine.chosen import engine_settings, require_engine, require_notes
from llamalift.provision.local_cache import place_engine
from llamalift.provision.routes.protocol import NotPublished, Route
from llamalift.spec.routes import Backend, route_info
from llamalift.spec.stack import Spec
from llamalift.values.facts import Facts
from llamalift.values.progress import Report


class PrebuiltRoute(Route):
    """One program for each kind of card, from a bucket on the Hub."""

    # It is the least tried of the routes.
    is_suspect = True

    def check_host(self, plan: Plan, facts: Facts, backend: Backend) -> list[str]:
        """Raise unless there is a program for the host's system and card."""
        program_path(PINNED_PROGRAM, facts)
        return []

    def require_published(self, plan: Plan, facts: Facts, version: str | None) -> str | None:
        """Ask the bucket, since it can lose even a pinned build."""
        assert version is not None, "the route has a default"
        path = program_path(version, facts)
        url = f"{bucket_url(plan.mirrors)}/{path}"
        status = None
        # A mirror may be within the host's reach alone.
        with suppress(LlamaliftError), web.get_range(url, 0, 1, {}) as response:
            status = response.status_code
        if status == 404:
            raise NotPublished(f"{path} is not published")
        return version

    def find_latest(self, spec: Spec, backend: Backend) -> str | None:
        """Read the bucket's file `latest`."""
        url = f"{bucket_url(spec.mirrors)}/latest"
        with suppress(BadInput):  # the server answered, and has no such file
            name = web.read_url(url, 0, 64).decode(errors="replace").strip()
            if re.fullmatch(r"b\d+", name):
                return name
        # With auto, a mirror that has no programs leaves the other routes.
        if spec.engine.install == "auto":
            return None
        raise LlamaliftError(
            f"{url} names no build.",
            remedy="Check mirrors.prebuilt, or name a build in engine.version.",
        )

    def install(self, context: StepContext, report: Report) -> Outcome:
        """Fetch the program for the host's card. It has no published checksum, so it is locked."""
        agent = context.agent
        locked = context.locked.programs
        version = context.pin_version()
        path = program_path(version, context.facts)
        what = f"prebuilt llama.cpp {version}"
        pinned = {path: locked[path]} if path in locked else None
        folder = place_engine(context, f"engines/{fingerprint(path, 12)}", what, pinned)
        if locked and path not in locked:
            what = context.allow_departure(f"{path} in place of the locked {min(locked)}")

        is_new = agent.call(read_notes, folder=folder) is None
        if is_new:
            agent.reach_online().start(prebuilt.install, name="engine", report=report)(
                folder=folder,
                bucket=bucket_url(context.plan.mirrors),
                path=path,
                sha256=locked.get(path),
                stall=context.plan.timeouts.stall,
            )
        sha256 = require_notes(agent.reach_online(), folder)[path]
        if locked.get(path, sha256) != sha256:
            raise LlamaliftError(
                f"The host's copy of {path} has SHA-256 {sha256}, and the lock file has "
                f"{locked[path]}.",
                remedy="If you trust that copy, run `llamalift lock`.",
            )
        engine = engine_settings(context, "program", f"{folder}/llama")
        engine["subcommand"] = ["serve"]
        require_engine(context, engine)

        text = f"{what} fetched" if is_new else f"{what} is there"
        if path not in locked:
            text += f"; its SHA-256 {sha256[:12]} goes in the lock file"
        # A later machine may have a card that an earlier one had.
        same_build = {name: each for name, each in locked.items() if name.startswith(f"{version}/")}
        return Outcome(
            changed=is_new or path not in locked,
            text=text,
            observed={"programs": {**same_build, path: sha256}},
        )


ROUTE = PrebuiltRoute(route_info("prebuilt"))
