import pytest

from llamalift.errors import BadInput
from llamalift.spec.load import parse_spec


def read(machine, guard=""):
    return parse_spec(f"machine: {{{machine}}}\nguard: {{{guard}}}\nmodels: a/b", "x")


@pytest.mark.parametrize("typed", ["[lambda, aws]", "[Lambda, AWS, aws]", "'lambda, aws'"])
def test_a_list_of_clouds_is_read_as_people_write_it(typed):
    assert read(f"cloud: {typed}").machine.clouds == ("lambda", "aws")


@pytest.mark.parametrize("typed", ["1.5", "90m", "1h 30min", "1.5 Hours"])
def test_a_limit_may_carry_its_unit(typed):
    guard = read("cloud: aws", f"max_hours: {typed}, idle_minutes: 2h").guard
    assert (guard.max_hours, guard.idle_minutes, guard.enforcer) == (1.5, 120, "host")


@pytest.mark.parametrize(
    ("machine", "guard", "words"),
    [
        (
            "cloud: [aws, lamda]",
            "",
            "x:1: machine.cloud: lamda is not supported. Did you mean lambda",
        ),
        ("cloud: [aws, local]", "", "a list cannot hold local"),
        ("cloud: []", "", "expected a name"),
        ("cloud: lambda, spot: true", "", "spot is only for cloud: aws"),
        ("cloud: aws, allow_ssh_from: my-laptop", "", "not an IPv4 address"),
        ("cloud: aws, image: gpu-base-22-04", "", "An AMI starts with ami-"),
        ("cloud: quantacloud, address: private", "", "no private addresses"),
        ("cloud: [aws, lambda]", "max_hours: 8", "x:2: guard: on lambda(.|\n)*key(.|\n)*reap"),
        ("cloud: aws", "enforce: reap", "needs max_hours or idle_minutes"),
        ("cloud: aws", "max_hours: 0", "greater than 0"),
        ("cloud: aws", "max_hours: '1,5'", "ambiguous"),
        ("cloud: aws", "idle_minutes: 2 weeks", "not a length of time"),
        ("cloud: aws, protect: true", "on_failure: destroy", "contradict"),
    ],
)
def test_what_cannot_work_is_refused_with_its_remedy(machine, guard, words):
    with pytest.raises(BadInput, match=words):
        read(machine, guard)
