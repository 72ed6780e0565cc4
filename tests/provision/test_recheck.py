"""What a recheck makes of a host that cannot be asked."""

import pytest

from llamalift.errors import LlamaliftError
from llamalift.provision.prove import NotReady
from llamalift.provision.recheck import NoAnswer, errors_as_not_ready
from llamalift.remote.host import Unreachable


@pytest.mark.parametrize(
    ("error", "kind"), [(Unreachable("why"), NoAnswer), (LlamaliftError("why"), NotReady)]
)
def test_an_error_becomes_the_reason_why_it_is_not_ready(error, kind):
    with pytest.raises(NotReady, match="why") as raised, errors_as_not_ready():
        raise error
    assert type(raised.value) is kind


def test_a_server_that_loads_is_still_told_apart():
    with pytest.raises(NotReady) as raised, errors_as_not_ready():
        raise NotReady("it loads", loading=True)
    assert raised.value.loading
