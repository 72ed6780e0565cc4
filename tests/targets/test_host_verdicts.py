"""What makes a new machine a bad host, and what is remembered of one."""

import time

import pytest

from llamalift.folders import state_folder
from llamalift.onhost.system.gpu_trial import try_gpus
from llamalift.targets.bad_hosts import memory
from llamalift.targets.bad_hosts.verdicts import find_gpu_fault, find_link_fault
from llamalift.values.machine import Offer
from tests.standins.gpu_hosts import libcuda

GB = 10**9


def offer(gpu="rtx-4090", price=0.4, **more):
    known = {"cloud": "vast", "id": "1", "gpus": 1, "gpu_mib": 24564, "region": "us"}
    return Offer(**{**known, **more}, gpu=gpu, gpu_name=gpu, price=price)


def card(**changes):
    known = {"uuid": "GPU-1", "name": "it", "capability": "8.9", "total_mib": 24564, "used_mib": 1}
    return {**known, **changes}


def fault(*gpus, rented=None, own_system=False, code=None, driver_error=None):
    cuda = {"cuda_code": code, "cuda_error": code and f"error {code}"}
    trial = {"gpus": list(gpus), "driver_error": driver_error, **cuda}
    found = find_gpu_fault(trial, rented or offer(), own_system=own_system)
    return found and found.reason


@pytest.mark.parametrize(
    ("gpus", "rented"),
    [
        ([], offer()),
        ([card(used_mib=2400)], offer()),
        ([card(total_mib=23028)], offer()),
        ([card(capability="12.0", total_mib=32607)], offer()),
        ([card(capability=None, total_mib=None, used_mib=None)], offer()),
        ([card(capability="7.5")], offer("a-new-card")),
        ([card(used_mib=24000), card()], offer()),
        ([card(total_mib=97887, used_mib=60000)], offer("rtx-pro-6000-blackwell-mig-24gb")),
    ],
)
def test_what_will_do_or_cannot_be_told_passes(gpus, rented):
    assert fault(*gpus, rented=rented) is None


@pytest.mark.parametrize(
    ("gpus", "count", "words"),
    [
        ([card(used_mib=2500)], 1, "in use, with 2,500 of 24,564 MiB"),
        ([card(), card(used_mib=9000)], 2, "in use"),
        ([card()], 2, "1 of the 2 GPUs"),
        ([card(capability="8.6")], 1, "not the rtx-4090 that was rented"),
        ([card(total_mib=16376)], 1, "with 16,376 MiB, not the"),
    ],
)
def test_a_gpu_that_is_not_what_was_paid_for(gpus, count, words):
    assert words in fault(*gpus, rented=offer(gpus=count))


@pytest.mark.parametrize(
    ("gpus", "seen"),
    [([], {"driver_error": "not loaded"}), ([card()], {"code": 802}), ([card(used_mib=9000)], {})],
)
def test_what_an_own_image_can_cause_is_not_blamed_on_the_host(gpus, seen):
    assert fault(*gpus, **seen)
    assert fault(*gpus, **seen, own_system=True) is None


@pytest.mark.parametrize(
    ("claim", "mbit", "wanted", "words"),
    [
        (900, 80, 20 * GB, "80.0 Mbit/s of the 900 that it claims, so the models would take 32"),
        (900, 100, 20 * GB, None),
        (900, 80, 5 * GB, None),
        (25_000, 250, 500 * GB, None),
        (None, 25, 20 * GB, None),
        (None, 8, 20 * GB, "gives 8.0 Mbit/s, so"),
        (900, 0, 2 * GB, "nothing from the Hub in 30 s"),
    ],
)
def test_a_link_is_bad_if_it_is_far_too_slow_and_that_matters(claim, mbit, wanted, words):
    found = find_link_fault(offer(link_mbit=claim), mbit * 30 * 10**6 // 8, 30, wanted)
    assert words in found if words else found is None


@pytest.mark.parametrize(
    ("built", "contexts", "error"),
    [
        (("", 0, 2), 2, None),
        (("cuDevicePrimaryCtxRetain", 46, 2), 1, None),
        (("cuDevicePrimaryCtxRetain", 46, 2), 2, "CUDA_ERROR_DEVICE_UNAVAILABLE (46)"),
        (("cuInit", 12345), 1, "cuInit gives an error (12345)"),
        (("cuInit", 0), 1, "no answer in 0.3 s"),
    ],
)
def test_cuda_is_really_started(tmp_path, monkeypatch, built, contexts, error):
    (tmp_path / "libcuda.so.1").write_bytes(libcuda(*built))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("llamalift.onhost.system.gpu_trial.exists", lambda program: False)
    trial = try_gpus(tmp_path, contexts, 0.3 if "no answer" in str(error) else 60)
    assert trial["has_started"] == (error is None)
    assert str(trial["cuda_error"]).endswith(str(error))


def give_back(bad, hours_ago=0):
    at = time.time() - hours_ago * 3600
    memory.remember(memory.GivenBack(offer=bad, reason="its GPU is in use", at=at))


@pytest.mark.parametrize(("hours_ago", "avoided"), [(167, ("7",)), (169, ())])
def test_a_host_is_avoided_for_a_week(hours_ago, avoided):
    give_back(offer(host_id="7"), hours_ago)
    assert (memory.avoided_hosts("vast"), memory.avoided_hosts("runpod")) == (avoided, ())


@pytest.mark.parametrize(("hours_ago", "prices"), [(0.9, [0.7, 0.4, 3]), (1.1, [0.4, 0.7, 3])])
def test_for_an_hour_a_type_comes_after_those_that_are_not_far_dearer(hours_ago, prices):
    give_back(offer(), hours_ago)
    ranked = [offer(), offer("l40s", 0.7), offer("h100", 3)]
    assert [each.price for each in memory.rank_with_memory(ranked, None)] == prices


@pytest.mark.parametrize("text", [b"", b"\xff{", b"[]", b'{"format": 2}', b'{"at": "x"}'])
def test_a_damaged_entry_loses_only_itself(text):
    give_back(offer(host_id="7"))
    (state_folder() / "bad-hosts/other.json").write_bytes(text)
    assert memory.avoided_hosts("vast") == ("7",)


def test_a_memory_that_cannot_be_written_is_no_error():
    state_folder().mkdir(parents=True, exist_ok=True)
    (state_folder() / "bad-hosts").touch()
    give_back(offer(host_id="7"))
    assert memory.recall() == []


def test_clouds_shows_the_hosts_until_it_is_told_to_forget(user, monkeypatch):
    monkeypatch.setattr(memory, "state_folder", lambda: user.state_folder)
    give_back(offer(host_id="7"))
    assert "host 7 (1 x rtx-4090 in us) is left out for 7 days" in user.run("clouds").ok().stdout
    forgotten = user.run("clouds", "--forget", "--json").ok()
    assert ("Forgot 1 bad host" in forgotten.stderr, forgotten.json["bad_hosts"]) == (True, [])
