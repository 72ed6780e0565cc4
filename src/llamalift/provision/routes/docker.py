"""llama.cpp's official image."""

import re

from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.onhost.install.docker import find_digest, pull_image, read_state
from llamalift.plan.backend import choose_backend
from llamalift.plan.cuda import Unsuitable
from llamalift.plan.plan import Plan
from llamalift.plan.routes import docker
from llamalift.plan.routes.choice import runs_as_unit
from llamalift.plan.routes.container import why_image_cannot_serve
from llamalift.plan.routes.versions import PINNED_IMAGE
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine import registry
from llamalift.provision.engine.chosen import engine_settings, require_engine, use_engine
from llamalift.provision.routes.protocol import NotPublished, Route
from llamalift.spec.routes import Backend, route_info
from llamalift.spec.stack import Spec
from llamalift.values.catalog.builds import PUBLISHED, build_number
from llamalift.values.facts import Facts
from llamalift.values.machine import ContainerImage
from llamalift.values.progress import Report


class DockerRoute(Route):
    """An image for each backend, run by the host's Docker. A rented container is that image."""

    steps = frozenset({"keyring", "docker"})

    def check_host(self, plan: Plan, facts: Facts, backend: Backend) -> list[str]:
        """Raise unless an image suits the host, and the server's user can reach Docker."""
        if plan.container:
            _check_container(plan, facts, backend)
            return []
        docker.image_tag(PINNED_IMAGE, facts, backend)
        version = plan.engine.version
        # The other routes find out in a moment, and this one only after Docker is installed.
        if plan.engine.install == "auto" and version and version not in PUBLISHED[self.info.name]:
            raise Unsuitable(f"not every build has an image, and none is known for {version}")
        if facts.docker != "open" and not runs_as_unit(plan, facts):
            if facts.docker == "absent" and not facts.can_install:
                return []  # it is refused for lacking the program, which says more
            raise Unsuitable(
                f"Docker does not answer the user {facts.user}; start it, and join the group docker"
            )
        if docker.uses_nvidia(facts, backend) and "nvidia-ctk" not in facts.programs:
            return ["NVIDIA's Container Toolkit"]
        return []

    def programs(self, facts: Facts) -> dict[str, str]:
        """Return Docker itself."""
        return {"docker": "docker.io"}

    def is_slower_than_next(self, facts: Facts, backend: Backend) -> bool:
        """Return whether conda is quicker.

        conda's CPU and Metal builds are some tens of MB. Its CUDA build is about as large as the
        image, so it comes first only where Docker would have to be installed.
        """
        return backend in ("cpu", "metal") or facts.docker == "absent"

    def driver_risk(self, facts: Facts) -> str | None:
        """Return the driver that cards need for which the image has only PTX."""
        return "driver 570 or newer" if docker.needs_new_driver(facts) else None

    def require_published(self, plan: Plan, facts: Facts, version: str | None) -> str | None:
        """Ask the registry for a version that the stack names. The pinned image stays."""
        if named := plan.engine.version:
            if plan.container:
                tag = plan.container.tag
            else:
                tag = docker.image_tag(named, facts, choose_backend(plan, facts))
            if _lacks_image(plan, tag):
                raise NotPublished(f"there is no image {tag}")
        return version

    def find_latest(self, spec: Spec, backend: Backend) -> str:
        """Return the newest build among the registry's tags for the backend."""
        prefix = "server-" if backend in ("cpu", "rpc") else f"server-{backend}-"
        names = [tag.removeprefix(prefix) for tag in registry.list_tags(spec.mirrors.images)]
        builds = [name for name in names if re.fullmatch(r"b\d+", name)]
        if not builds:
            raise LlamaliftError(
                f"{spec.mirrors.images} lists no build.",
                remedy="Check `mirrors`, or name a version.",
            )
        return max(builds, key=build_number)

    def install(self, context: StepContext, report: Report) -> Outcome:
        """Pull the image that suits the host, by its locked digest if there is one."""
        if context.plan.container:
            return _use_own_image(context, context.plan.container)
        agent = context.agent
        as_root = context.as_unit
        if not agent.call(read_state, as_root=as_root)["running"]:
            raise LlamaliftError(
                "Docker does not run.", remedy="Run the steps tools and docker first."
            )
        repository = docker.repository_of(context.plan.mirrors.images)
        tag = docker.image_tag(context.pin_version(), context.facts, context.backend)
        locked = context.locked.images
        what = f"the image {tag}"
        departs = bool(locked) and tag not in locked
        if departs:
            what = context.allow_departure(f"{what} in place of the locked {min(locked)}")

        # A tag can move, and a digest cannot.
        image = f"{repository}@{locked[tag]}" if tag in locked else f"{repository}:{tag}"
        digest = agent.call(find_digest, as_root=as_root, image=image)
        is_new = not digest
        if is_new:
            agent.start(pull_image, name="engine", report=report)(as_root=as_root, image=image)
            digest = agent.call(find_digest, as_root=as_root, image=image)
        if not digest:
            raise LlamaliftError(
                f"Docker pulled {image}, yet does not list it.", remedy="Run the step again."
            )
        _use_image(context, f"{repository}@{digest}")
        return Outcome(
            changed=is_new or departs,
            text=f"{what} pulled" if is_new else f"{what} is there",
            observed={"images": {tag: digest}},
        )


def _lacks_image(plan: Plan, tag: str) -> bool:
    """Ask the registry. A container does without its answer, since the lock may have the digest."""
    try:
        return registry.lacks_image(plan.mirrors.images, tag)
    except LlamaliftError as error:
        if not plan.container:
            raise
        log_swallowed(error)
        return False


def _check_container(plan: Plan, facts: Facts, backend: Backend) -> None:
    if plan.machine.container_image:
        raise Unsuitable(
            "a container has no Docker, and machine.image names another image; for a llama-server "
            "in that, set engine.path"
        )
    if reason := why_image_cannot_serve(plan):
        raise Unsuitable(reason)
    docker.require_serves_container(facts, backend)


def _use_own_image(context: StepContext, image: ContainerImage) -> Outcome:
    """Use the engine where it lies in the image that the container was started from."""
    if not context.plan.engine.version and image.build:
        context.observed["default_version"] = image.build
    text = f"using {docker.IMAGE_PROGRAM} of the image {image.tag}"
    locked = context.locked.images.get(image.tag)
    departs = locked not in (None, image.digest)
    if departs:
        text += f", which has {context.allow_departure('another digest than the locked one')}"
    if not use_engine(context, engine_settings(context, "program", docker.IMAGE_PROGRAM)):
        raise LlamaliftError(
            f"The image {image.name} has no {docker.IMAGE_PROGRAM}.", remedy="Check mirrors.images."
        )
    digests = {image.tag: image.digest} if image.digest else {}
    return Outcome(changed=departs, text=text, observed={"images": digests})


def _use_image(context: StepContext, image: str) -> None:
    engine = engine_settings(context, "image", "docker")
    engine["image"] = image
    engine["as_root"] = context.as_unit
    engine["access"] = docker.gpu_access(context.facts, context.backend)
    engine["older_driver"] = docker.driver_is_older(context.facts, context.backend)
    engine["inner_port"] = None if docker.shares_network(context.plan.engine) else docker.INNER_PORT
    require_engine(context, engine)


ROUTE = DockerRoute(route_info("docker"))
