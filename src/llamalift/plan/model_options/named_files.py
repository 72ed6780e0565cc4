"""The small files that a model's entry names, such as a template or a grammar."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Literal

from llamalift.spec.file_flags import FileKind, rename_files
from llamalift.values.base import Value

if TYPE_CHECKING:
    from llamalift.onhost.download.checked_file import HostFile

_LONGEST_NAME = 100


class NamedFile(Value):
    """A file of this computer that the server reads. A plan holds its checksum, not its content."""

    key: Literal["template", "extra_args"]
    name: str
    """As the stack has it."""
    kind: FileKind
    location: str
    """Its whole path on this computer."""
    size: int
    sha256: str
    """Both are of what is sent, which for a text is UTF-8 with plain line ends."""

    def host_file(self) -> "HostFile":
        """Return it as it lies on the host.

        The folder follows the content, so an edit restarts the server, and the last good one keeps
        its own. The name has none of the characters at which llama.cpp would cut a path.
        """
        name = re.sub(r"(?a)[^\w.-]", "_", PurePosixPath(self.name).name)[-_LONGEST_NAME:]
        path = f"server/texts/{self.sha256[:16]}/{name}"
        return {"path": path, "size": self.size, "sha256": self.sha256}


def with_host_paths(words: Sequence[str], files: Sequence[NamedFile], root: str) -> list[str]:
    """Return the arguments with each of these files named by its path on the host."""
    paths = {file.name: f"{root}/{file.host_file()['path']}" for file in files}
    return rename_files(words, lambda name, _: paths.get(name, name))
