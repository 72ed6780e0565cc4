"""The peers' own programs, each in a virtual environment of its own."""

import sys

from tests.support import assets

_REQUIREMENTS = {"ansible-playbook": "ansible-core>=2.17,<3", "pyinfra": "pyinfra>=3,<4"}


def program(name):
    def make(folder):
        assets.run(sys.executable, "-m", "venv", folder)
        pip = [folder / "bin/python", "-m", "pip", "install", _REQUIREMENTS[name]]
        assets.run(*pip, env=assets.OUTER_ENVIRONMENT)

    return assets.cached(f"bench-{name}", _REQUIREMENTS[name], make) / "bin" / name
