"""Which build's scripts convert a model: the engine's own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from llamalift.debug import log_swallowed
from llamalift.errors import BadInput
from llamalift.models.convert.architectures import list_architectures, name_architectures
from llamalift.models.convert.script_sources import Files, ScriptsUnavailable
from llamalift.models.convert.scripts import BUNDLED_IN, digest_of, fetch_scripts
from llamalift.models.sources.checkpoint import Checkpoint
from llamalift.plan.routes.versions import PINNED_SOURCE
from llamalift.spec.stack import Mirrors, Timeouts
from llamalift.values.catalog.builds import build_number
from llamalift.values.lock import LockedScripts
from llamalift.values.progress import Report


@dataclass(frozen=True, kw_only=True)
class ScriptChoice:
    """Chooses the scripts for one stack. With no arguments, they are the default build's."""

    mirrors: Mirrors = field(default_factory=Mirrors)
    stall: float = field(default_factory=lambda: Timeouts().stall)
    named: str | None = None
    """The engine's version, if the stack names one."""
    expected: Callable[[], Iterable[str]] = lambda: [PINNED_SOURCE.version]
    """Or else that of each route, in the order in which the machine tries them."""
    _fetched: dict[str, tuple[LockedScripts, Files]] = field(default_factory=dict, init=False)

    def allows(self, locked: LockedScripts | None) -> bool:
        """Return whether locked scripts stand. They do unless the stack names another engine."""
        return not (locked and self.named) or self.named == (locked.instead_of or locked.build)

    def choose(self, checkpoint: Checkpoint, report: Report) -> tuple[LockedScripts, str]:
        """Return the first scripts that convert a model, and its architecture's name in GGUF.

        A machine likewise passes over a route whose build lacks the architecture.
        """
        names = name_architectures(checkpoint.config)
        tried = []
        for build in [self.named] if self.named else self.expected():
            if build not in self._fetched:
                self._fetched[build] = self._fetch(build, report)
            locked, files = self._fetched[build]
            known = list_architectures(files)
            if found := [known[name] for name in names if name in known]:
                return locked, found[0]
            tried.append(locked.build)
        raise BadInput(
            f"{checkpoint.name} has the architecture {names[0]}, which the conversion script of "
            f"llama.cpp {' and '.join(dict.fromkeys(tried))} lacks.",
            remedy="If a later build has it, set engine.version to that build, or to latest.",
        )

    def _fetch(self, build: str, report: Report) -> tuple[LockedScripts, Files]:
        """Return a build's scripts, or without its repository the nearest that pip can fetch."""
        instead_of = None
        try:
            files = fetch_scripts(build, self.mirrors, self.stall, report)
        except ScriptsUnavailable as error:
            if build in BUNDLED_IN or not build.startswith("b"):
                raise
            log_swallowed(error)
            build, instead_of = _nearest_bundled(build), build
            files = fetch_scripts(build, self.mirrors, self.stall, report)
        return LockedScripts(build=build, sha256=digest_of(files), instead_of=instead_of), files


def _nearest_bundled(build: str) -> str:
    """Return the last build before this one that the bindings hold, or else their first.

    An engine loads the files of older scripts, and not always those of newer ones.
    """
    bundled = sorted(BUNDLED_IN, key=build_number)
    older = [each for each in bundled if build_number(each) <= build_number(build)]
    return older[-1] if older else bundled[0]
