"""llama.cpp's official image."""

from llamalift.errors import LlamaliftError
from llamalift.plan.routes import docker
from llamalift.provision.context import StepContext
from llamalift.provision.routes.common import require
from llamalift.values.progress import Report


def install(setup: StepContext, report: Report) -> str:
    agent, plan, as_root = setup.agent, setup.plan, setup.as_unit
    if not agent.call("docker", as_root=as_root)["running"]:
        raise LlamaliftError("Docker does not run. Run the steps tools and docker first.")
    repository = plan.mirrors.images.partition("://")[2]
    tag = docker.image_tag(setup.version(), setup.facts, setup.backend)
    locked, change = setup.locked.images, ""
    if locked and tag not in locked:
        change = setup.departs(f"the image {tag} in place of the locked {min(locked)}")
    # A tag can move, and a digest cannot.
    name = f"{repository}@{locked[tag]}" if tag in locked else f"{repository}:{tag}"
    digest = agent.call("image", as_root=as_root, image=name)
    outcome = "is there" if digest else "pulled"
    if not digest:
        agent.job("engine", "pull", report, as_root=as_root, image=name)
        digest = agent.call("image", as_root=as_root, image=name)
    require(
        setup,
        "image",
        "docker",
        image=f"{repository}@{digest}",
        as_root=as_root,
        access=docker.gpu_access(setup.facts, setup.backend),
        older_driver=docker.driver_is_older(setup.facts, setup.backend),
        inner_port=None if docker.shares_network(plan.engine) else docker.INNER_PORT,
    )
    setup.observed["images"] = {tag: digest}
    return f"{change or f'the image {tag}'} {outcome}"
