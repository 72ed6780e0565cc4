"""A model that drafts with the prediction layers in its own file."""

import re

import pytest

from llamalift.errors import BadInput
from llamalift.plan.sizing.memory import MIB, usage
from tests.support.gguf.models import write_tiny_hybrid
from tests.support.gguf.oracle import log_until, plan_of

pytestmark = pytest.mark.exhaustive

OWN_HEAD = ["--spec-type", "draft-mtp,ngram-mod"]


def test_its_second_context_is_sized(lab, tmp_path):
    model = plan_of(write_tiny_hybrid(tmp_path / "m.gguf"), parallel=8, extra_args=OWN_HEAD)
    words = ["-m", model.locations[0], "-c", model.context, "-np", 8, "-kvu"]
    log = log_until("model loaded", lab.engine / "llama-server", *words, *OWN_HEAD)
    # The rehearsal comes first.
    real = log.rpartition("loaded meta data with")[2]

    def total(line):
        return sum(map(float, re.findall(rf"{line} = +([\d.]+) MiB", real)))

    ours = usage(model, ()).host
    assert ours.kv / MIB == pytest.approx(total("llama_kv_cache: size"), abs=0.02)
    assert ours.state / MIB == pytest.approx(total("llama_memory_recurrent: size"), abs=0.02)
    assert ours.compute / MIB >= total("compute buffer size") + model.locked.shape.idle_bytes / MIB


def test_a_file_with_no_such_layers_is_refused(user):
    with pytest.raises(BadInput, match="has no prediction layers"):
        plan_of(user.model, extra_args=OWN_HEAD)
