"""Where llamalift's files lie on a host, and what its services are called.

Hosts that an earlier release set up have these too, so none may change.
"""

from pathlib import Path
from typing import NamedTuple

UNITS = Path("/etc/systemd/system")
ROOTS_HOME = Path("/var/lib/llamalift")
"""It holds the folders of root's stacks."""
USERS_HOME = ".llamalift"
"""The same in the home of any other user."""
SYSTEM_CHANGES = ROOTS_HOME / "packages.json"
"""What llamalift changed as root. There is one for the host, since its stacks share packages."""


class ServiceId(NamedTuple):
    """Where either supervisor finds a service."""

    name: str
    """That of its unit, less `.service`."""
    pid_file: Path
    """Without systemd, this names its process group, and is locked while any of that lives."""
    noun: str
    """What messages call it."""
    as_root: bool = False
    """Without systemd, it is started and stopped through sudo."""

    @property
    def unit(self) -> Path:
        """Its unit file."""
        return UNITS / f"{self.name}.service"


class Paths:
    """Those of one stack, whose folder is `root`. The folder's name is the stack's label."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.models = root / "models"
        self.engines = root / "engines"
        self.cache = root / "cache"
        """On the user's own computer, a link to the cache that holds its models and engines."""
        self.volume_note = root / "volume.json"
        """It says where the volume is, on a machine whose `models` is a link to one."""
        self.volume_checks = root / "checked"
        """It names the volume's models that this machine has hashed."""
        self.jobs = root / "jobs"
        """The locks, states and logs of operations and of users' jobs."""
        self.slurm_output = root / "job" / "output.log"
        self.slurm_socket = root / "door"
        """It holds the path of the socket on which a Slurm job takes commands."""

        self.source = root / "source"
        self.build = root / "build"
        self.images = root / "images.json"
        """The images that were pulled for the stack."""
        self.chosen_engine = root / "engine.json"
        self.launcher = root / "launcher.py"
        self.ptx_cache = root / "ptx-cache"
        self.venv = root / "venv"
        """A link to the bindings' virtual environment."""
        self.packages = root / "packages"
        self.python = root / "python"
        """A link to the virtual environment with the stack's own packages."""
        self.user_jobs = root / "runs"
        self.user_jobs_lock = self.user_jobs / "lock"

        self.server = root / "server"
        self.server_service = ServiceId(f"llamalift-{root.name}", self.server / "pid", "server")
        self.settings = self.server / "settings.json"
        self.standby = self.server / "standby.json"
        """The settings of a first server, for as long as its service waits for the models."""
        self.environment = self.server / "environment"
        """The server's variables, with its key."""
        self.bindings = self.server / "bindings.json"
        self.texts = self.server / "texts"
        self.no_cache = self.server / "no-cache"
        self.log = self.server / "log"
        self.previous_log = self.server / "log.previous"
        self.failed_log = self.jobs / "failed.log"
        self.proven = self.server / "proven.json"
        """It exists while the settings are those that passed the proof."""
        self.last_good = self.server / "good.json"
        self.change_lock = self.server / "turn"
        self.resume_script = self.server / "resume.sh"
        self.dynamic_user_cache = Path("/var/cache", self.server_service.name)

        gateway = f"llamalift-gateway-{root.name}"
        self.gateway_detached = Path("/run", f"{gateway}.detached")
        """It lies apart, so that root's nginx can be ended when the stack's folder is gone."""
        self.gateway_service = ServiceId(
            gateway, self.gateway_detached / "pid", "gateway", as_root=True
        )
        self.gateway_settings = self.server / "gateway.json"
        self.gateway_log = self.jobs / "gateway.log"
        self.nginx_files = Path("/etc", gateway)
        self.nginx_configuration = self.nginx_files / "nginx.conf"
        self.nginx_run = Path("/run", gateway)

        self.setting_up = root / "setting-up"
        """It is locked during the calls that count as use of the machine."""
        self.stop_request = root / "stop-request"
        self.before_stop = root / "before-stop"
        """The guard runs the programs in here before it stops the machine."""

        self.keep = root / "keep"
        self.keep_settings = self.keep / "settings.json"
        self.keep_restored = self.keep / "restored.json"
        self.keep_lock = self.keep / "lock"
        self.keep_log = self.jobs / "keep.log"
        self.keep_timer_script = self.keep / "loop"
        self.keep_last_script = self.before_stop / "keep"
        self.keep_service = ServiceId(
            f"keep-llamalift-{root.name}", self.keep / "pid", "timer for kept folders"
        )


class GuardPaths:
    """Those of the guard. They are root's, and apart from any stack's folder."""

    def __init__(self, top: Path = Path("/")) -> None:
        self.home = top / "var/lib/llamalift-guard"
        self.settings = self.home / "settings.json"
        self.run = top / "run/llamalift-guard"
        """In memory, so that a full disk stops nothing."""
        self.state = self.run / "state.json"
        self.warning = self.run / "warning"
        self.login_script = top / "etc/profile.d/llamalift-guard.sh"
        self.service = ServiceId("llamalift-guard", self.run / "pid", "guard")
        self.backstop_service = UNITS / "llamalift-backstop.service"
        self.backstop_timer = UNITS / "llamalift-backstop.timer"


class ContainerPaths:
    """Those of a rented container's start command. They are root's alone."""

    def __init__(self) -> None:
        self.home = Path("/var/lib/llamalift-container")
        self.key = self.home / "key"
        """The cloud's key for this container and no other."""
        self.guard_script = self.home / "start-guard"
        """It is run at each start. While it exists, the deadline of the launch does not count."""
        self.server_script = self.home / "start-server"


GUARD = GuardPaths()
CONTAINER = ContainerPaths()
