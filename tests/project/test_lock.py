"""What the lock holds a rebuild to, and what is refused before there is a machine."""

import pytest

from llamalift.errors import BadInput
from llamalift.planner.planning import plan_stack
from llamalift.project.lockfile import update_lock
from llamalift.project.project import Project
from llamalift.values.intent import Intent
from llamalift.values.lock import Observed
from tests.standins.files import Files
from tests.standins.quantacloud import offer
from tests.support.gguf.hollow import write_hollow
from tests.support.gguf.models import write_tiny_model
from tests.support.stacks import check_offers


@pytest.fixture
def plan(user, cloud):
    def plan(models="./tiny.gguf", machine=None, commit=True, locked=False, **sections):
        wanted = {"cloud": "quantacloud", **(machine or {})}
        user.write_stack("dev", {"machine": wanted, "models": models, **sections})
        return plan_stack(Project(user.project), "dev", intent=Intent(locked=locked), commit=commit)

    return plan


def test_a_branch_that_moved_changes_nothing_until_the_lock_is_renewed(user, hub, plan, tmp_path):
    hub.publish("a/b", {"m.gguf": user.model})
    first = plan("a/b").models[0]
    hub.publish("a/b", {"m.gguf": write_tiny_model(tmp_path / "new.gguf", seed=1)})
    assert plan("a/b").models[0] == first
    user.run("lock", "-s", "dev").ok()
    assert plan("a/b").models[0].locked.files != first.locked.files
    assert hub.url not in (user.project / "stacks/dev.lock.json").read_text()


def test_locked_refuses_each_change_and_writes_nothing(user, hub, plan):
    hub.publish("a/b", {"m.gguf": user.model})
    plan()
    before = (user.project / "stacks/dev.lock.json").read_text()
    same = plan({"source": "./tiny.gguf", "context": 512}, {"max_price": 2}, locked=True)
    assert same.models[0].context == 512
    for changed, words in [
        ({"models": "a/b"}, "a/b is new; ./tiny.gguf is gone"),
        ({"models": {"source": "./tiny.gguf", "draft": "a/b"}}, "tiny.gguf is not as locked"),
        ({"engine": {"install": "docker"}}, "to compile is none, not b12651"),
    ]:
        with pytest.raises(BadInput, match=words):
            plan(**changed, locked=True)
    assert (user.project / "stacks/dev.lock.json").read_text() == before


@pytest.mark.parametrize(("flags", "env"), [(["--locked"], {}), ([], {"LLAMALIFT_LOCKED": "1"})])
def test_the_flag_and_the_variable_both_hold_a_command_to_the_lock(user, cloud, flags, env):
    user.write_stack("new", {"machine": {"cloud": "quantacloud"}, "models": "./tiny.gguf"})
    user.run("plan", "-s", "new", *flags, env=env).fails(2, "--locked needs")


def test_the_last_gpu_is_only_a_preference(user, cloud, plan):
    cloud.offers[:] = [offer("l4", "L4", 24, 0.3), offer("l40s", "L40S", 48, 0.9)]
    plan()
    update_lock(user.project / "stacks/dev.lock.json", locked=False, observed=Observed(gpu="l40s"))
    assert "L40S on quantacloud in us-east-1, $0.90 an hour, as the lock file prefers" in (
        user.run("plan", "-s", "dev").ok().stdout
    )
    assert check_offers(plan(machine={"max_price": 0.5}))[0].gpu == "l4"
    write_tiny_model(user.model, seed=1)
    assert check_offers(plan())[0].gpu == "l4"


def test_a_card_that_the_route_cannot_serve_is_passed_over(cloud, plan):
    cloud.offers[:] = [offer("h100-pcie-80gb", "H100", 80, 0.2), offer("l4", "L4", 24, 0.3)]
    engine = {"install": "wheel", "cuda": "11.8"}
    assert [each.gpu for each in check_offers(plan(engine=engine))] == ["l4"]
    with pytest.raises(BadInput, match=r"(?s)H100.*engine\.cuda is 11\.8.*What fits: gpu l4"):
        check_offers(plan(machine={"gpu": "h100"}, engine=engine))


def test_a_model_that_the_build_is_known_to_lack_is_refused(plan, tmp_path):
    hybrid = str(write_hollow(tmp_path / "m.gguf", "Qwen3.5-122B-A10B"))
    with pytest.raises(BadInput, match=r"b7880 cannot load .* the architecture qwen35moe"):
        plan(hybrid, commit=False, engine={"install": "conda", "version": "b7880"})
    assert plan(hybrid, commit=False).models[0].locked.shape.architecture == "qwen35moe"


def test_a_cache_that_the_gpu_cannot_attend_to_is_refused(plan):
    def cache(kind):
        return {"source": "./tiny.gguf", "kv_type": kind}

    assert plan(cache("q5_1")).models[0].kv_type == "q5_1"
    for kind, engine in [("iq4_nl", {}), ("q5_1", {"install": "conda", "version": "b7880"})]:
        with pytest.raises(BadInput, match=f"attention kernel for kv_type {kind}"):
            plan(cache(kind), engine=engine)


def test_a_wheel_that_was_never_published_is_refused(plan, tmp_path):
    (tmp_path / "cu125/llama-cpp-python").mkdir(parents=True)
    (tmp_path / "cu125/llama-cpp-python/llama_cpp_python-0.3.30-py3-none-any.whl").touch()
    with Files("127.0.0.1", {"whl": tmp_path}) as web:
        mirrors = {"wheels": f"{web.url}/whl"}
        assert check_offers(plan(engine={"install": "wheel", "version": "0.3.30"}, mirrors=mirrors))
        with pytest.raises(BadInput, match=r"no wheel of llama-cpp-python 0\.3\.3\."):
            check_offers(plan(engine={"install": "wheel", "version": "0.3.3"}, mirrors=mirrors))


def test_a_misspelt_gpu_is_reported_with_the_other_mistakes(user, plan):
    with pytest.raises(BadInput, match=r"(?s)dev\.yaml:3: machine\.gpu: .*a6000.*dev\.yaml:6"):
        plan({"source": "./tiny.gguf", "contxt": 1}, {"gpu": "a600"})
    with pytest.raises(BadInput, match=r"dev\.yaml:\d+: models\.alias: two models are called tiny"):
        plan(["./tiny.gguf", "./tiny.gguf"], engine={"install": "wheel"})
    assert not list(user.project.glob("stacks/*.json"))
