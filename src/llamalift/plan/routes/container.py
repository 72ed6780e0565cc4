"""Which image a rented container starts from, and which routes that leaves open."""

from llamalift.plan import cuda
from llamalift.plan.plan import Plan
from llamalift.plan.routes import docker
from llamalift.plan.routes.choice import likely_backend, possible_routes
from llamalift.plan.routes.toolkits import cuda_versions
from llamalift.plan.routes.versions import PINNED_IMAGE, route_version
from llamalift.spec.routes import IMAGE_ROUTE, RouteName, route_info
from llamalift.values.facts import Facts
from llamalift.values.machine import ContainerImage

# The last update of each CUDA that is known to have an image on Ubuntu 22.04. Others get the first.
_UPDATES = {"12.0": 1, "12.1": 1, "12.2": 2, "12.3": 2, "12.4": 1, "12.5": 1, "12.6": 3}
_UPDATES |= {"12.8": 1, "12.9": 1, "13.0": 1}


def in_container(plan: Plan) -> Plan:
    """Return the plan as it is in its container, or else in one with the image that is tried first.

    That is the stack's own, or llama.cpp's. Each route can install in llama.cpp's, so it can stand
    for whichever image the route will get.
    """
    if plan.container:
        return plan
    return plan.model_copy(update={"container": _own_image(plan) or _engine_image(plan)})


def as_rented(plan: Plan) -> list[Plan]:
    """Return the plan as it is on each sort of machine that it may get: a container, or not."""
    rows = plan.machine.cloud_rows
    if not any(row.rents_containers for row in rows):
        return [plan]
    if all(row.rents_containers for row in rows):
        return [in_container(plan)]
    return [in_container(plan), plan]


def list_images(plan: Plan, route: RouteName, facts: Facts) -> list[ContainerImage]:
    """Return the images that suit a route and a driver, best first. They have no digests yet."""
    if image := plan.container or _own_image(plan):
        return [image]
    info = route_info(route)
    if info.cuda_image is None:
        return [_engine_image(plan)]
    kind = info.cuda_image
    if info.takes_cuda and likely_backend(plan) == "cuda":
        versions = cuda_versions(plan, facts, route)
    else:
        kind = "base"
        versions = cuda.runnable_toolkits(facts.driver)
    repository = docker.repository_of(plan.mirrors.cuda_images)
    tags = {each: f"{each}.{_UPDATES.get(each, 0)}-{kind}-ubuntu22.04" for each in versions}
    return [ContainerImage(name=f"{repository}:{tag}", cuda=each) for each, tag in tags.items()]


def runs_from_image(plan: Plan, route: RouteName) -> bool:
    """Return whether the route uses the engine in the container's own image, with no install."""
    return plan.container is not None and route == IMAGE_ROUTE


def why_image_cannot_serve(plan: Plan) -> str | None:
    """Return why the container's image is not the one that the stack's engine comes in."""
    image = plan.container
    assert image is not None
    wanted = route_version(plan, IMAGE_ROUTE)
    if image.build == wanted:
        return None
    has = f"that of llama.cpp {image.build}" if image.build else image.name
    return f"the container's image is {has}, not that of llama.cpp {wanted}"


def why_needs_another_image(plan: Plan) -> str | None:
    """Return why the container has to be replaced: no route can install the engine in it."""
    if plan.container and possible_routes(plan.engine) == [IMAGE_ROUTE]:
        return why_image_cannot_serve(plan)
    return None


def list_routes(plan: Plan) -> list[RouteName]:
    """Return the routes that the stack and its container leave open, with the image's first."""
    routes = possible_routes(plan.engine, in_job=bool(plan.job))
    if not plan.container or IMAGE_ROUTE not in routes or len(routes) == 1:
        return routes
    others = [route for route in routes if route != IMAGE_ROUTE]
    return others if why_image_cannot_serve(plan) else [IMAGE_ROUTE, *others]


def _own_image(plan: Plan) -> ContainerImage | None:
    if not (image := plan.machine.container_image):
        return None
    name, _, digest = image.partition("@")
    return ContainerImage(name=name, digest=digest or None)


def _engine_image(plan: Plan) -> ContainerImage:
    """Return llama.cpp's CUDA 12 image, which the most drivers run. It serves on the CPU too."""
    version = PINNED_IMAGE if plan.engine.bindings else route_version(plan, IMAGE_ROUTE)
    assert version is not None, "the route has a default"
    name = f"{docker.repository_of(plan.mirrors.images)}:{docker.format_tag('-cuda', version)}"
    return ContainerImage(name=name, build=version, cuda=docker.IMAGE_CUDA)
