"""A stack and an offer in; the container's image, its route and its driver out."""

import pytest

from llamalift.bench.matrix.estimate import _install_seconds
from llamalift.errors import BadInput
from llamalift.plan.offers import NoStock, rank_offers
from llamalift.plan.routes.container import why_needs_another_image
from llamalift.plan.routes.forecast import engine_bytes
from llamalift.plan.routes.versions import PINNED_IMAGE, PINNED_PROGRAM
from llamalift.planner.expected_builds import list_expected_builds
from llamalift.project.lockfile import read_lock, write_lock
from llamalift.provision.engine import registry
from llamalift.provision.routes.forecast import driver_risk, forecast, least_cuda, route_obstacle
from llamalift.provision.routes.images import lock_image
from llamalift.provision.routes.published import latest_version
from llamalift.spec.sections.machine import MachineSpec
from llamalift.values.lock import Lock, Observed
from llamalift.values.machine import ContainerImage, Offer
from tests.standins.images import ImageRegistry
from tests.standins.web import StandIn
from tests.support.plans import plan
from tests.support.user import NOWHERE

TAG = f"server-cuda-{PINNED_IMAGE}"
BINDINGS = {"server": "llama-cpp-python"}


def offer(cuda="13.0", gpu="rtx-4090", price=0.4):
    sizes = {"gpus": 1, "gpu_mib": 24564, "price": price}
    return Offer(cloud="vast", id="1", region="us", gpu=gpu, gpu_name=gpu, cuda=cuda, **sizes)


def stack(machine=None, mirrors=None, **engine):
    machine = {"cloud": "vast", **(machine or {})}
    return plan(machine=machine, engine=engine, mirrors={"prebuilt": NOWHERE, **(mirrors or {})})


def running(wanted, build=PINNED_IMAGE):
    return wanted.model_copy(update={"container": ContainerImage(name="a/b:c", build=build)})


@pytest.fixture(scope="module")
def shared_registry():
    with ImageRegistry("127.0.0.1") as images:
        yield images


@pytest.fixture
def images(shared_registry):
    shared_registry.missing.clear()
    return shared_registry


@pytest.fixture
def launch(images, tmp_path, monkeypatch):
    """Returns the image of a launch. Its `warnings` lists what was said."""
    # A mirror that does not answer would be tried for seconds.
    monkeypatch.setattr("time.sleep", lambda seconds: None)

    def launch(rented=None, machine=None, locked=False, mirrors=None, **engine):
        wanted = stack(machine, mirrors or images.mirrors, **engine)
        warn = launch.warnings.append
        return lock_image(wanted, rented or offer(), launch.lock_file, warn, locked=locked)

    launch.warnings = []
    launch.lock_file = tmp_path / "dev.lock.json"
    return launch


@pytest.mark.parametrize(
    ("engine", "cuda", "tag", "least"),
    [
        ({}, "13.3", TAG, "12.8"),
        ({"backend": "cpu"}, "13", TAG, "12.8"),
        ({"install": "docker", "version": "b12110"}, "12.8", "server-cuda-b12110", "12.8"),
        ({"version": "b12500"}, "12.8", "server-cuda-b12500", "12.8"),
        ({"install": "prebuilt"}, "13.0", "12.8.1-base-ubuntu22.04", "12.8"),
        ({"install": "prebuilt"}, "12.4", "12.4.1-base-ubuntu22.04", "12.4"),
        ({"install": "source"}, "12.7", "12.6.3-devel-ubuntu22.04", "12.6"),
        ({"install": "source", "cuda": "13.0"}, "13.2", "13.0.1-devel-ubuntu22.04", "13.0"),
        ({"install": "source", "backend": "cpu"}, None, "12.8.1-base-ubuntu22.04", "12.8"),
        (BINDINGS, "12.8", "12.5.1-runtime-ubuntu22.04", "12.5"),
    ],
)
def test_the_image_suits_the_route_and_the_driver(launch, images, engine, cuda, tag, least):
    image = launch(offer(cuda), **engine)
    repository = "ggml-org/llama.cpp" if tag.startswith("server") else "nvidia/cuda"
    assert str(image) == f"{images.host}/{repository}:{tag}@{images.digest(tag)}"
    assert image.cuda == least


def test_a_rebuild_gets_the_locked_digest_after_the_tag_has_moved(launch, images):
    first = launch()
    images.pushes += 1
    assert launch(locked=True) == first


def test_a_rebuild_on_a_newer_driver_gets_the_locked_image(launch):
    first = launch(offer("12.4"), install="source")
    assert launch(offer("13.0"), install="source") == first


def test_the_digest_that_docker_pulled_on_another_host_is_used(launch):
    write_lock(launch.lock_file, Lock(observed=Observed(images={TAG: "sha256:1"})))
    assert launch().digest == "sha256:1"


def test_locked_refuses_an_image_that_the_lock_lacks(launch):
    with pytest.raises(BadInput, match=f"no digest for the image .*{TAG}"):
        launch(locked=True)


@pytest.mark.parametrize("engine", [{}, {"version": "b12110"}])
def test_without_its_registry_only_a_locked_image_passes_for_locked(launch, engine):
    with ImageRegistry("127.0.0.1") as passing:
        first = launch(mirrors=passing.mirrors, **engine)
    # Over TLS, which no connection that was kept open speaks.
    closed = {name: url.replace("http:", "https:") for name, url in passing.mirrors.items()}
    assert launch(mirrors=closed, locked=True, **engine) == first
    launch.lock_file.unlink()
    with pytest.raises(BadInput, match="no digest"):
        launch(mirrors=closed, locked=True, **engine)


def test_a_build_with_no_image_takes_the_next_route(launch, images):
    images.missing.add("server-cuda-b12182")
    assert launch(version="b12182").tag == "12.8.1-base-ubuntu22.04"


def test_a_build_with_no_image_is_refused_for_install_docker(launch, images):
    images.missing.add("server-cuda-b12182")
    with pytest.raises(BadInput, match="there is no image server-cuda-b12182"):
        launch(install="docker", version="b12182")


def test_an_image_that_nvidia_has_deleted_gives_way_to_the_next(launch, images):
    images.missing.add("12.8.1-devel-ubuntu22.04")
    assert launch(install="source").tag == "12.9.1-devel-ubuntu22.04"


def test_a_registry_that_refuses_leaves_the_tag_unlocked(launch):
    class Private(StandIn):
        def handle(self, exchange):
            exchange.reply(401)

    with Private("127.0.0.1") as private:
        image = launch(mirrors={"images": f"{private.url}/me/llama.cpp"})
    assert str(image).endswith(f"/me/llama.cpp:{TAG}")
    assert "is used by its tag, and not locked" in launch.warnings[0]
    assert read_lock(launch.lock_file).machine_images == {}


def test_the_users_own_image_is_locked_too(launch, images):
    image = launch(machine={"image": f"{images.host}/me/mine"}, path="/app/llama-server")
    assert str(image) == f"{images.host}/me/mine@{images.digest('latest')}"


def test_the_users_own_digest_stands(launch):
    named = f"me/mine:1@sha256:{'a' * 64}"
    assert str(launch(machine={"image": named}, locked=True)) == named


def test_a_misspelt_image_is_refused(launch, images):
    images.missing.add("typo")
    with pytest.raises(BadInput, match=r"There is no image .*/me/mine:typo"):
        launch(machine={"image": f"{images.host}/me/mine:typo"})


@pytest.mark.parametrize(
    ("name", "address"),
    [
        ("ubuntu", "https://docker.io/library/ubuntu"),
        ("nvidia/cuda", "https://docker.io/nvidia/cuda"),
        ("ghcr.io/me/a/b", "https://ghcr.io/me/a/b"),
        ("box:5000/b", "http://box:5000/b"),
    ],
)
def test_a_name_leads_to_its_registry_as_with_docker(name, address):
    assert registry.locate(name, ["http://box:5000/ggml-org/llama.cpp"]) == address


@pytest.mark.parametrize(
    ("image", "clouds"),
    [
        ("ami-0123", ["aws"]),
        ("gpu-base-24-04", ["lambda"]),
        ("ubuntu:22.04", ["runpod", "vast"]),
        ("box.example:5000/me/llama", ["runpod", "vast"]),
    ],
)
def test_an_image_goes_only_to_the_clouds_that_have_its_kind(image, clouds):
    machine = MachineSpec(cloud=["aws", "lambda", "runpod", "vast"], image=image)
    assert [name for name in machine.clouds if machine.image_on(name)] == clouds


@pytest.mark.parametrize("image", ["ubuntu", "https://ghcr.io/me/a", "me/a b", "me/a@sha256:12"])
def test_a_name_that_docker_would_not_take_is_refused(image):
    with pytest.raises(ValueError, match="is no image of vast"):
        MachineSpec(cloud="vast", image=image)


def test_install_docker_cannot_use_the_users_own_image():
    wanted = stack({"image": "me/mine:1"}, install="docker")
    with pytest.raises(BadInput, match=r"machine\.image names another image") as refusal:
        ranked(wanted, offer())
    assert not isinstance(refusal.value, NoStock)


@pytest.mark.parametrize(
    ("engine", "least"),
    [
        ({}, "12.8"),
        ({"install": "prebuilt"}, "12.0"),
        ({"cuda": "13.0"}, "13.0"),
        (BINDINGS, "11.8"),
    ],
)
def test_a_search_asks_for_the_oldest_driver_that_the_route_takes(engine, least):
    assert least_cuda(stack(**engine)) == least


def ranked(wanted, *offers):
    return rank_offers(wanted, offers, obstacle=lambda each: route_obstacle(wanted, each))


def test_a_cheaper_offer_with_an_old_driver_is_passed_over():
    assert [each.cuda for each in ranked(stack(), offer("12.4", price=0.1), offer())] == ["13.0"]


def test_only_old_drivers_are_a_lack_of_stock():
    with pytest.raises(NoStock, match=r"runs CUDA 12.4 at most, and install: docker needs 12.8"):
        ranked(stack(), offer("12.4"))


def test_an_old_driver_does_not_hide_that_the_rest_is_too_dear():
    with pytest.raises(NoStock, match="above max_price"):
        ranked(stack({"max_price": 0.2}), offer("12.4", price=0.1), offer())


def test_a_new_card_needs_a_newer_driver_to_compile():
    assert "needs 12.8" in route_obstacle(stack(install="source"), offer("12.6", "rtx-5090"))


def test_no_warning_doubts_a_driver_that_the_offer_names():
    assert driver_risk(stack(install="docker"), offer(gpu="h100")) is None


def test_auto_installs_another_version_beside_the_images():
    choice = forecast(running(stack(version="b12182")), offer())
    assert choice.route == "prebuilt"
    assert f"image is that of llama.cpp {PINNED_IMAGE}, not that of llama.cpp b12182" in choice.why


@pytest.mark.parametrize(
    ("engine", "build", "is_replaced"),
    [
        ({"install": "docker"}, PINNED_IMAGE, False),
        ({"install": "docker", "version": "b12110"}, PINNED_IMAGE, True),
        ({"install": "docker"}, None, True),
        ({"version": "b12110"}, PINNED_IMAGE, False),
        ({"install": "source"}, PINNED_IMAGE, False),
    ],
)
def test_only_install_docker_takes_another_container(engine, build, is_replaced):
    assert bool(why_needs_another_image(running(stack(**engine), build))) == is_replaced


def test_a_failed_image_gives_way_to_the_prebuilt_program():
    assert forecast(running(stack()), offer(), {"docker": "it failed"}).route == "prebuilt"


def test_the_conversion_scripts_are_those_of_the_images_build():
    assert next(list_expected_builds(stack())) == PINNED_IMAGE
    assert next(list_expected_builds(stack({"image": "me/mine:1"}))) == PINNED_PROGRAM


def test_latest_is_the_newest_image(images):
    images.tags = ["server-cuda-b12800", "server-cuda-b9999", "server-b12900"]
    assert latest_version(stack(mirrors=images.mirrors), "cuda") == "b12800"


def test_the_download_counts_the_image():
    assert engine_bytes(stack(), "source", offer()) > 4 * engine_bytes(stack(), "source")


def test_bench_allows_for_the_pull_and_no_install():
    assert _install_seconds(stack(), offer()) == 26
