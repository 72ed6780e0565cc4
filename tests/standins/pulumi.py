"""Another version of Pulumi: the real one, behind a script that differs as its source does.

From 3.227 on, a project that names no toolchain gets uv when a parent folder has its lock file.
That is not llamalift's Python, so the program finds none of its packages.
"""

import os
import shlex
from pathlib import Path

from tests.support import assets

FIRST_PROJECT_FILE = """\
name: llamalift
description: A llama.cpp server for each file in stacks/
runtime: python
main: infra/
# Pulumi rewrites its own stack configuration, so it lives where git does not look.
stackConfigDir: .llamalift/config
options:
  # Lets `pulumi up` notice a machine that was stopped behind its back.
  refresh: always
"""
"""The Pulumi.yaml that `init` wrote in llamalift 0.1.0."""

_SCRIPT = """\
#!/bin/sh
[ "$1" = version ] && echo v{version} && exit
case " $* " in *" up "* | *" preview "*)
    if [ {minor} -ge 227 ] && ! grep -q "toolchain: pip" Pulumi.yaml; then
        folder=$PWD
        while [ -n "$folder" ]; do
            [ -e "$folder/uv.lock" ] && echo "No module named 'pulumi'" >&2 && exit 1
            folder=${{folder%/*}}
        done
    fi
esac
exec {real} "$@"
"""


def put_on_path(variables, version):
    """Put that version first on the PATH among the variables, and return its script."""
    script = Path(variables["HOME"], "other pulumi", "pulumi")
    script.parent.mkdir(exist_ok=True)
    real = shlex.quote(str(assets.pulumi() / "pulumi"))
    script.write_text(_SCRIPT.format(version=version, minor=version.split(".")[1], real=real))
    script.chmod(0o755)
    variables["PATH"] = f"{script.parent}{os.pathsep}{variables['PATH']}"
    return script
