"""The three tiers of tests: which of them a run takes, and the summary of what it left out.

A test's tier is its nearest marker, `hosts` or `exhaustive`, so a function's overrides its file's.
With neither it is quick, unless it boots hosts or starts an S3 server.
"""

from collections import Counter

import pytest

QUICK, HOSTS, EXHAUSTIVE = "quick", "hosts", "exhaustive"
_SLOW_FIXTURES = {"lab", "doorways", "s3"}


def tier_of(item):
    for marker in item.iter_markers():
        if marker.name in (HOSTS, EXHAUSTIVE):
            return marker.name
    return HOSTS if _SLOW_FIXTURES & set(item.fixturenames) else QUICK


def wanted_tiers(config):
    """Return the tiers that the command line asks for. Tests that it names run in any tier."""
    if config.getoption("exhaustive"):
        return {QUICK, HOSTS, EXHAUSTIVE}
    if config.getoption("hosts"):
        return {QUICK, HOSTS}
    if config.getoption("markexpr") in (HOSTS, EXHAUSTIVE):
        return {config.getoption("markexpr")}
    names_tests = config.args_source == pytest.Config.ArgsSource.ARGS
    if names_tests or any(map(config.getoption, ("markexpr", "keyword", "real_cloud", "lf"))):
        return {QUICK, HOSTS, EXHAUSTIVE}
    return {QUICK}


class Tiers:
    """The plugin that does the choosing."""

    def __init__(self):
        self.left_out = Counter()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, config, items):
        wanted = wanted_tiers(config)
        tiers = {item: tier_of(item) for item in items}
        for item, tier in tiers.items():
            if tier == HOSTS:
                item.add_marker(HOSTS)
        self.left_out = Counter(tier for tier in tiers.values() if tier not in wanted)
        config.hook.pytest_deselected(items=[item for item in items if tiers[item] not in wanted])
        items[:] = [item for item in items if tiers[item] in wanted]
        # Under xdist only the workers collect, and only the main process prints.
        if hasattr(config, "workeroutput"):
            config.workeroutput["left_out"] = dict(self.left_out)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node):
        self.left_out = getattr(node, "workeroutput", {}).get("left_out", self.left_out)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter):
        yield
        say = terminalreporter.write_line
        for tier in (HOSTS, EXHAUSTIVE):
            if count := self.left_out.get(tier):
                say(f"Left out: the {tier} tier, {count} tests. `scripts/test --{tier}` adds it.")
        reasons = Counter(
            report.longrepr[2].removeprefix("Skipped: ")
            for report in terminalreporter.stats.get("skipped", [])
        )
        for reason, count in reasons.items():
            say(f"Left out: {count} tests, because {reason}.")
