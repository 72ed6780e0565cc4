import pytest

from llamalift.plan.watch import summarise_readings
from llamalift.values.proof import ModelProof, Proof


def proof():
    seen = {"path": "/m", "verdict": "full", "kv_mib": {}, "context": 4096, "gpu_memory_mib": None}
    seen |= {"prompt": "", "answer": "", "tokens": 1, "tokens_per_second": 1, "slots": 4}
    weights = {"big": 18000, "small": 5000}
    models = [
        ModelProof(alias=alias, weights_mib={"CUDA0": mib, "CPU_Mapped": 400}, **seen)
        for alias, mib in weights.items()
    ]
    server = {"backend": "cuda", "install": "source", "pid": 7, "stamp": "s"}
    return Proof(**dict(models[0]), models=models, **server)


def sample(used_mib=24000, **generated):
    return {
        "state": "up",
        "reason": None,
        "failed": [],
        "driver_error": None,
        "gpus": [{"percent": 50, "used_mib": used_mib, "total_mib": 49140}],
        "models": {a: {"busy": 1, "waiting": 0, "generated": n} for a, n in generated.items()},
    }


def test_speed_is_what_was_generated_between_two_readings():
    reading = summarise_readings(proof(), sample(big=100), sample(big=250, small=10), seconds=2)
    assert [model["tokens_per_second"] for model in reading["models"]] == [75, 5]
    restarted = summarise_readings(proof(), sample(big=100), sample(big=0), seconds=2)
    assert restarted["models"][0]["tokens_per_second"] == 0


@pytest.mark.parametrize(
    ("now", "warned"),
    [
        (sample(5500, small=0), False),
        (sample(5500, big=0), True),
        (sample(19000, big=0, small=0), True),
        (sample(None, big=0), False),
    ],
)
def test_the_driver_has_to_count_the_weights_of_the_models_that_are_loaded(now, warned):
    warnings = summarise_readings(proof(), now, now, seconds=2)["warnings"]
    assert ["has left the GPU" in each for each in warnings] == [True] * warned
