import pytest

from llamalift.errors import BadInput
from llamalift.project.agreement import require_agreed
from llamalift.project.project import Project
from llamalift.values.intent import AGREEMENT_VARIABLE, Intent
from tests.support.plans import plan


def test_an_agreement_that_cannot_be_read_blocks_launches_and_nothing_else(user):
    intent = Intent.from_variables({AGREEMENT_VARIABLE: "{"})
    relayed = Intent.from_variables(intent.as_variables())
    with pytest.raises(BadInput, match="not agreed"):
        require_agreed(Project(user.project), "dev", "llama", plan(), relayed.agreement)
