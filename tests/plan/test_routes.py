"""Driver, card and host in; route, CUDA version, image and wheel out."""

import pytest

from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan import cuda
from llamalift.plan.backend import choose_backend, choose_devices
from llamalift.plan.routes import bindings, docker, prebuilt
from llamalift.provision.routes.selection import choose_route
from llamalift.spec.load import parse_spec
from llamalift.values.facts import Driver, Gpu
from tests.support.plans import driver, facts, plan

CARDS = {
    "V100": "7.0",
    "T4": "7.5",
    "A6000": "8.6",
    "L40S": "8.9",
    "H100": "9.0",
    "PRO6000": "12.0",
}
# The toolkit that source takes, the wheel's index and the image's flavour. A dash is a refusal.
TABLE = """\
driver  V100             T4               A6000,L40S       H100             PRO6000
470     -,-,-            -,-,-            -,-,-            -,-,-            -,-,-
520     11.8,cu118,-     11.8,cu118,-     11.8,cu118,-     11.8,-,-         -,-,-
525     12.0,cu118,-     12.0,cu118,-     12.0,cu118,cuda  12.0,-,-         -,-,-
535     12.2,cu122,-     12.2,cu122,-     12.2,cu122,cuda  12.2,cu122,-     -,cu122,-
550     12.4,cu124,-     12.4,cu124,-     12.4,cu124,cuda  12.4,cu124,-     -,cu124,-
565     12.6,cu125,-     12.6,cu125,-     12.6,cu125,cuda  12.6,cu125,-     -,cu125,-
570     12.8,cu125,cuda  12.8,cu125,cuda  12.8,cu125,cuda  12.8,cu125,cuda  12.8,cu125,cuda
580     12.8,cu125,cuda  12.8,cu130,cuda  12.8,cu130,cuda  12.8,cu130,cuda  12.8,cu130,cuda
595     12.8,cu125,cuda  12.8,cu132,cuda  12.8,cu132,cuda  12.8,cu132,cuda  12.8,cu132,cuda
"""
HEAD, *ROWS = (line.split() for line in TABLE.splitlines())
CELLS = [
    (row[0], card, route, expected)
    for row in ROWS
    for cards, cell in zip(HEAD[1:], row[1:], strict=True)
    for card in cards.split(",")
    for route, expected in zip(("source", "wheel", "docker"), cell.split(","), strict=True)
]
OWN = {"cloud": "ssh", "host": "box"}
MAC = {"system": "darwin", "arch": "arm64", "apt": False, "systemd": False, "driver": Driver()}
AMD = {"driver": Driver(), "amd": (Gpu(name="AMD", memory_mib=None, capability="gfx1100"),)}
BINDINGS = {"server": "llama-cpp-python"}
MIXED = Driver(gpus=(*driver().gpus, *driver(capability="9.0").gpus), version="570.1")
# Too old for the prebuilt program.
OLD = {"glibc": "2.31"}


def decide(host, locked=None, **engine):
    stack = plan(machine=OWN, engine=engine)
    return choose_route(stack, host, choose_backend(stack, host), locked)


@pytest.mark.parametrize(("series", "card", "route", "expected"), CELLS)
def test_driver_by_card_by_route(series, card, route, expected):
    host = facts(driver=driver(f"{series}.12.03", CARDS[card]))
    if expected == "-":
        with pytest.raises(LlamaliftError, match=f"install: {route} cannot work: .*{series}"):
            decide(host, install=route)
        return
    assert decide(host, install=route).route == route
    found = {
        "source": lambda: cuda.suitable_toolkits(host.driver)[0],
        "wheel": lambda: bindings.index_name("cuda", bindings.wheel_cudas(host)[0]),
        "docker": lambda: docker.image_tag("b11223", host, "cuda").split("-")[1],
    }
    assert found[route]() == expected


@pytest.mark.parametrize(
    ("newest", "capability", "tag"),
    [
        ("13.4", "9.0", "server-cuda13-b11223"),
        ("13.4", "7.0", "server-cuda-b11223"),
        ("13.0", "9.0", "server-cuda-b11223"),
        ("13.0", "12.1", "server-cuda13-b11223"),
        ("13.4", "9.0", "server-cuda-b12407"),
        ("13.5", "9.0", "server-cuda13-b12407"),
        ("13.5", "9.0", "server-cuda-b99999"),
    ],
)
def test_the_cuda_13_image_is_taken_only_where_its_code_runs(newest, capability, tag):
    host = facts(driver=driver("620.1", capability).model_copy(update={"cuda": newest}))
    assert docker.image_tag(tag.rpartition("-")[2], host, "cuda") == tag


def test_the_image_of_v1_has_a_tag_of_its_own():
    assert docker.image_tag("b12359", facts(), "cuda") == "server-cuda-v1.0.0-b12359-b1b770d"


@pytest.mark.parametrize(
    ("host", "path"),
    [
        ({}, "b12182/x86_64/linux/cuda/86/llama-app.zst"),
        ({"driver": driver("525.60", "7.5")}, "b12182/x86_64/linux/cuda/75/llama-app.zst"),
        (
            {"arch": "aarch64", "driver": driver("580.1", "12.1")},
            "b12182/aarch64/linux/cuda/121/llama-app.zst",
        ),
        (
            {"driver": MIXED, "variables": {"CUDA_VISIBLE_DEVICES": "1"}},
            "b12182/x86_64/linux/cuda/90/llama-app.zst",
        ),
    ],
)
def test_the_prebuilt_program_is_that_of_the_card(host, path):
    assert prebuilt.program_path("b12182", facts(**host)) == path


@pytest.mark.parametrize(
    ("host", "engine", "route", "why"),
    [
        ({"docker": "open"}, {}, "prebuilt", "needs only the driver"),
        ({"root": False, "apt": False}, {"version": "b11500"}, "prebuilt", "only the driver"),
        ({"driver": MIXED}, {}, "docker", "not prebuilt: each program is for one kind of card"),
        ({"driver": driver(capability="7.0")}, {}, "docker", "none for compute capability 7.0"),
        ({"driver": driver("520.1")}, {}, "source", "not prebuilt: it needs driver 525"),
        ({**OLD, "docker": "closed"}, {}, "docker", "not prebuilt: it needs glibc 2.35"),
        (OLD, {}, "docker", "not conda: its CUDA 12.9 is newer"),
        ({**OLD, "driver": driver("580.1")}, {}, "conda", "neither root nor a compile"),
        ({**OLD, "driver": driver("550.1", "9.0")}, {}, "source", "not docker: the image is"),
        (
            {**OLD, "driver": driver("580.1"), "docker": "closed", "root": False},
            {},
            "conda",
            "group",
        ),
        ({**OLD, "driver": driver("580.1"), "arch": "aarch64"}, {}, "docker", "for aarch64"),
        ({"driver": Driver(), "docker": "open"}, {}, "conda", "conda-forge"),
        ({**OLD, "docker": "open"}, {"version": "b11500"}, "source", "none is known for b11500"),
        ({**OLD, "docker": "open"}, {"version": "b12110"}, "docker", "official image"),
        ({"docker": "open"}, {"toolkit": "full"}, "source", "sets toolkit: full"),
        ({"docker": "open"}, {"path": "/x"}, "existing", "sets path"),
        (MAC, {}, "conda", "conda-forge"),
        (AMD, {}, "docker", "not conda: it has no rocm build"),
        ({**AMD, "arch": "aarch64"}, {}, "source", "no ROCm image for aarch64"),
        ({}, BINDINGS, "wheel", "prebuilt wheel"),
        ({"arch": "aarch64"}, BINDINGS, "source", "no CUDA wheel for aarch64"),
        ({"python": "3.13"}, BINDINGS, "source", "Python 3.10 to 3.12"),
        ({**MAC, "programs": ("venv",)}, BINDINGS, "wheel", "prebuilt wheel"),
        (AMD, BINDINGS, "source", "no rocm build"),
    ],
)
def test_auto_takes_the_quickest_route_that_works_and_says_why(host, engine, route, why):
    choice = decide(facts(**host), **engine)
    assert choice.route == route
    assert why in choice.why


def test_auto_keeps_the_locked_route_while_it_works():
    assert decide(facts(docker="open"), locked="source").route == "source"
    assert decide(facts(driver=driver("550.1", "9.0")), locked="docker").route == "prebuilt"


@pytest.mark.parametrize(
    ("host", "engine", "words"),
    [
        ({"driver": driver("550.1", "9.0")}, {"install": "docker"}, "570 or.*install: prebuilt"),
        ({"driver": MIXED}, {"install": "prebuilt"}, "one kind of card.*Use install: docker"),
        ({"distribution": "ubuntu2604"}, {"install": "source"}, "mirrors.nvidia_keyring_sha256"),
        ({**OLD, "root": False}, {}, "docker cannot.*password.*source cannot.*another machine"),
        ({}, {"cuda": "12.10"}, "engine.cuda is 12.10, and .* takes 12.8"),
        ({"distribution": "debian13"}, {"install": "source"}, "only on Ubuntu 22.04"),
        (MAC, {"install": "source"}, "lacks build-essential.*Use install: conda"),
        ({"driver": Driver(error="mismatch")}, {}, "nvidia-smi fails.*mismatch"),
        ({"driver": Driver(), "cards": ("nvidia",)}, {}, "no NVIDIA driver"),
        ({"variables": {"CUDA_VISIBLE_DEVICES": ""}}, {}, 'CUDA_VISIBLE_DEVICES="" hides'),
        ({**AMD, "variables": {"ROCR_VISIBLE_DEVICES": "-1"}}, {}, "ROCR_VISIBLE_DEVICES"),
        ({}, {"backend": "rocm"}, "no AMD GPU"),
        ({}, {"backend": "metal"}, "Apple silicon"),
        ({"driver": Driver()}, {"backend": "vulkan"}, "no render node"),
    ],
)
def test_what_cannot_work_is_refused_with_a_way_out(host, engine, words):
    with pytest.raises(LlamaliftError, match=words):
        decide(facts(**host), **engine)


def test_auto_means_the_cpu_only_on_a_machine_that_is_not_rented():
    bare = facts(driver=Driver())
    assert choose_backend(plan(machine=OWN), bare) == "cpu"
    with pytest.raises(LlamaliftError, match="no NVIDIA driver"):
        choose_backend(plan(), bare)


@pytest.mark.parametrize(
    ("backend", "gpus", "devices", "chosen"),
    [
        ("cuda", 1, ["CUDA0: T4 (15000", "CUDA1: L40S (46000", "BLAS: OpenBLAS (0"], ["CUDA1"]),
        ("cuda", 2, ["CUDA0: T4 (15000", "Vulkan0: T4 (15000"], None),
        ("metal", 1, ["Metal: Apple M2 (21845", "BLAS: Accelerate (0"], ["Metal"]),
        ("metal", 1, ["MTL0: Apple M4 Max (98304"], ["MTL0"]),
        (
            "vulkan",
            1,
            ["Vulkan0: Intel(R) UHD Graphics 770 (64000", "Vulkan1: A2 (8000"],
            ["Vulkan1"],
        ),
        ("vulkan", 1, ["Vulkan0: llvmpipe (LLVM 15.0.6, 256 bits) (24000"], None),
    ],
)
def test_devices_are_named_as_the_engine_lists_them(backend, gpus, devices, chosen):
    listing = "Available devices:\n" + "".join(f"  {each} MiB, 1 MiB free)\n" for each in devices)
    assert choose_devices(plan(machine={"gpus": gpus}), backend, listing) == chosen


def test_the_bindings_leave_a_gpu_alone_that_was_not_chosen():
    listing = "  CUDA0: T4 (15000 MiB, 1 MiB free)\n  CUDA1: L40S (46000 MiB, 1 MiB free)\n"
    (model,) = bindings.settings(plan(engine=BINDINGS), "/root", ["CUDA1"], listing)["models"]
    assert (model["tensor_split"], model["n_gpu_layers"]) == ([0, 1], -1)


@pytest.mark.parametrize(
    ("engine", "model", "words"),
    [
        ("{server: llama-server, install: wheel}", "", "llama-server has no route wheel"),
        ("{server: llama-cpp-python, install: docker}", "", "Set install to wheel or source"),
        ("{install: wheel, backend: vulkan}", "", "without VULKAN. Use install: source"),
        ("{install: wheel, version: 11223}", "", "a release of its own"),
        ("{version: 0.3.36}", "", "set server: llama-cpp-python"),
        ("{version: newest}", "", "such as v1.0.0, or latest"),
        ("{install: prebuilt, backend: cpu}", "", "built without CPU. Use install: docker"),
        ("{install: prebuilt, rpc: 'a:1'}", "", "built without RPC"),
        ("{serve: no}", "", "only for server: llama-cpp-python"),
        ("{install: docker, toolkit: full}", "", "only for install: source"),
        ("{backend: rocm}", "", "rents NVIDIA GPUs"),
        ("{install: wheel}", ", extra_args: [--jinja]", "has no extra_args"),
    ],
)
def test_keys_that_disagree_are_refused_at_their_line(engine, model, words):
    text = f"machine: {{cloud: quantacloud}}\nengine: {engine}\nmodels: [{{source: a/b{model}}}]"
    with pytest.raises(BadInput, match=f"s.yaml:{3 if model else 2}: .*{words}"):
        parse_spec(text, "s.yaml")
