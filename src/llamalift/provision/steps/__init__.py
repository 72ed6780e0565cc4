"""The steps, and what each waits for."""

from collections.abc import Sequence
from dataclasses import replace

from llamalift.plan.routes.container import runs_from_image
from llamalift.provision import volume
from llamalift.provision.context import Step, StepContext
from llamalift.provision.convert import steps as convert
from llamalift.provision.routes import load_route
from llamalift.provision.steps import (
    cache,
    cuda,
    engine,
    flags,
    gateway,
    host,
    models,
    packages,
    server,
    wheel,
    work,
)


def _on_request(step: Step) -> Step:
    """Return the step, made to run only for the routes that list it in `Route.steps`."""

    def needed(context: StepContext) -> bool:
        if runs_from_image(context.plan, context.route.name):
            return False
        return step.name in load_route(context.route.name).steps and step.needed(context)

    return replace(step, needed=needed)


# apt does one thing at a time, so the steps that use it wait for each other.
STEPS = (
    Step("boot", host.await_boot, needs_facts=False),
    Step("facts", host.check_facts, ("boot",), needs_facts=False),
    Step("models", models.bring_models, needs_facts=False),
    Step("tools", packages.install_tools, ("facts",), packages.needs_tools),
    _on_request(Step("keyring", cuda.add_keyring, ("tools",), cuda.needs_keyring)),
    _on_request(Step("cuda", cuda.install_cuda, ("keyring",), cuda.needs_cuda)),
    _on_request(Step("docker", packages.start_docker, ("keyring",))),
    _on_request(Step("sdk", packages.install_sdk, ("tools",), packages.needs_sdk)),
    _on_request(Step("source", engine.bring_source, ("tools",), engine.needs_source)),
    _on_request(Step("wheel", wheel.prefetch_wheel, ("facts",))),
    _on_request(Step("venv", wheel.prepare_venv, ("tools",))),
    _on_request(Step("pip", wheel.preinstall_wheel, ("venv", "wheel"))),
    _on_request(Step("restore", cache.restore_build, ("facts",), cache.needs_restore)),
    Step("engine", engine.install_engine, ("cuda", "docker", "sdk", "source", "pip", "restore")),
    _on_request(Step("save", cache.save_build, ("engine",), cache.needs_save)),
    Step("volume", volume.keep_engine, ("engine",), volume.has_volume),
    Step("flags", flags.check_flags, ("engine",), flags.needs_flags),
    Step("converter", convert.install_tools, ("facts",), convert.needs_converter),
    Step("convert", convert.convert_models, ("converter", "models"), convert.needs_convert),
    Step("quantize", convert.quantize_models, ("convert", "engine"), convert.needs_quantize),
    Step("store", convert.store_results, ("quantize",), convert.needs_store),
    Step("standby", server.start_standby, ("engine", "flags"), server.needs_standby),
    Step("server", server.start_server, ("engine", "flags", "standby", "models", "quantize")),
    Step("proof", server.prove_server, ("server",)),
    Step("nginx", gateway.install_nginx, ("packages",), gateway.needs_gateway),
    Step("gateway", gateway.open_gateway, ("nginx", "proof"), gateway.needs_gateway),
    Step("mirror", models.mirror_models, ("facts", "models"), models.needs_mirror),
    Step("packages", work.install_packages, ("cuda", "docker", "sdk"), work.needs_packages),
    Step("keep", work.keep_folders, ("facts",), work.needs_keep),
)


def with_server_last(steps: Sequence[Step]) -> list[Step]:
    """Return the steps with the server's restart put off until only its own steps are left.

    A replica is out of the pool from then until the set-up ends, which an upload would prolong.
    """
    others = tuple(step.name for step in steps if step.name not in ("server", "proof", "gateway"))
    return [replace(step, after=others) if step.name == "server" else step for step in steps]
