"""The short scripts that a host gets as text, mostly for `python3 -c`.

They run before the agent's code can be imported, or where it is not installed.
"""

from pathlib import Path
from typing import TypedDict


class InstallRequest(TypedDict):
    """What `INSTALL` reads from standard input."""

    mark: str
    answered: str
    """The line that ends an answer, if it stays for further requests."""
    label: str
    root: str | None
    """The stack's folder, where that is not the usual one."""
    create: bool
    name: str
    """That of the agent's folder, inside the stack's."""
    files: list[str]
    """What that folder must hold."""
    code: str | None
    """The zipapp, in base64. With None, the agent is only looked for."""
    modules: list[str]
    """What it imports at once, if it stays for further requests."""


class Installation(TypedDict):
    """What `INSTALL` answers. `root` is empty if what is missing was not to be made."""

    root: str
    admin: bool
    holds: list[str]


# Finds the stack's folder and unpacks the agent in it, so that Python compiles it only once.
# Root's folder is outside its home, which the server, running unprivileged, could not enter.
# It must parse on a Python that is too old, so as to say so. Started with `serve.ARGUMENT`, it
# goes on as the agent, which spares a second start of Python.
INSTALL = """\
import json, os, sys
request = json.loads(sys.stdin.buffer.readline().decode())

def say(**message):
    print("\\n" + request["mark"] + json.dumps(message))

def answer(**message):
    say(**message)
    sys.exit()

def is_whole():
    return all(os.path.exists(os.path.join(agent, name)) for name in request["files"])

if sys.version_info < (3, 9):
    answer(error="The host needs Python 3.9 or newer as python3.")
admin = os.geteuid() == 0
home = "/var/lib/llamalift" if admin else os.path.expanduser("~/.llamalift")
root = request["root"] or os.path.join(home, request["label"])
agent = os.path.join(root, request["name"])
if not (request["create"] or os.path.isdir(root)) or not (request["code"] or is_whole()):
    answer(result={"root": "", "admin": admin, "holds": []})
try:
    if not is_whole():
        import base64, io, shutil, zipfile
        code = zipfile.ZipFile(io.BytesIO(base64.b64decode(request["code"])))
        os.umask(0o022)
        os.makedirs(root, 0o755 if admin else 0o700, exist_ok=True)
        part = agent + "." + os.urandom(4).hex()
        code.extractall(part)
        # A cluster purges old files one by one.
        if os.path.isdir(agent) and not is_whole():
            shutil.rmtree(agent, ignore_errors=True)
        try:
            os.rename(part, agent)
        except OSError:
            shutil.rmtree(part)
    os.makedirs(os.path.join(root, "jobs"), exist_ok=True)
except OSError as error:
    answer(error="llamalift cannot write its folder on the host: %s." % error, log=str(error))
say(result={"root": root, "admin": admin, "holds": os.listdir(root)})
if sys.argv[1:]:
    sys.stdout.write(request["answered"] + "\\n")
    sys.stdout.flush()
    sys.argv[0] = agent
    sys.path.insert(0, agent)
    for module in request["modules"]:
        __import__(module)
    with open(os.path.join(agent, "__main__.py")) as main:
        exec(main.read(), {})
"""

# Imports the agent from the first line of its input, and so writes nothing on the host.
FROM_MEMORY = """\
import base64, importlib.util, io, sys, zipfile
code = zipfile.ZipFile(io.BytesIO(base64.b64decode(sys.stdin.buffer.readline())))

class Importer:
    def find_spec(self, name, path=None, target=None):
        for ending, package in (".py", False), ("/__init__.py", True):
            file = name.replace(".", "/") + ending
            if name.split(".")[0] == "llamalift" and file in code.namelist():
                return importlib.util.spec_from_loader(name, self, origin=file, is_package=package)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        file = module.__spec__.origin
        exec(compile(code.read(file), file, "exec"), vars(module))

sys.meta_path.insert(0, Importer())
from llamalift.onhost.main import main
main()
"""

# The zipapp's __main__.py.
MAIN = """\
from llamalift.onhost import main
from llamalift.onhost.runtime import serve
serve.start(main.main)
"""

# For `sh -c`. Its arguments are `always` or `on-failure`, the seconds to pause, and the command.
# `kill 0` ends what the command has left in the process group, such as workers that hold a port.
RESTART_LOOP = """\
when=$1 pause=$2
shift 2
while :; do
    "$@" && [ "$when" = on-failure ] && exit
    trap '' TERM; kill 0; trap - TERM
    sleep "$pause"
done
"""


def render_start(module: str) -> str:
    """Return a script that runs the module's `main`. Its first argument is the agent's folder."""
    return f"import sys; sys.path[:0] = sys.argv[1:2]; import {module} as s; s.main()"


def find_agent_folder() -> Path:
    """Return the folder that this code was imported from, which holds `llamalift`."""
    return Path(__file__).parents[3]


# Marks a machine as a stack's by making its folder, or exits with CLAIMED_BY_ANOTHER. The lock
# keeps two stacks from claiming one machine. It takes the stack's label.
CLAIM_MACHINE = """\
import fcntl, os, sys
home = os.path.expanduser("~/.llamalift") if os.geteuid() else "/var/lib/llamalift"
os.makedirs(home, 0o755, exist_ok=True)
fcntl.flock(os.open(home, os.O_RDONLY), fcntl.LOCK_EX)
if {each.name for each in os.scandir(home) if each.is_dir()} - {sys.argv[1]}: sys.exit(3)
os.makedirs(os.path.join(home, sys.argv[1]), 0o700 if os.geteuid() else 0o755, exist_ok=True)
"""
CLAIMED_BY_ANOTHER = 3

# For bash: runs a script, with two arguments, under the first of the Pythons that is new enough.
WITH_FIRST_PYTHON = (
    'code=$1 asked=$2 mark=$3; shift 3; for python; do "$python" -I -c "import sys; '
    'sys.exit(sys.version_info < (3, 9))" 2>/dev/null && '
    'exec "$python" -I -c "$code" "$asked" "$mark"; done'
)

# Tells what a login on a Slurm cluster has. It takes the scratch folder, and the answer's mark.
SURVEY_LOGIN = """\
import json, os, shutil, sys
scratch = os.path.abspath(os.path.expanduser(os.path.expandvars(sys.argv[1])))
near = home = os.path.join(scratch, "llamalift")
while not os.path.exists(near): near = os.path.dirname(near)
needed = "SLURM_CONF", "LD_LIBRARY_PATH"
own = near != home or os.stat(home).st_uid == os.getuid()
print("\\n" + sys.argv[2] + json.dumps(dict(
    uid=os.getuid(), home=home, python=sys.executable, srun=shutil.which("srun"),
    open=own and os.path.isdir(near) and os.access(near, os.W_OK),
    variables=["%s=%s" % each for each in os.environ.items() if each[0].startswith(needed)],
)))
"""

# Prints a file's size, and then a range of it in base64. It takes the path, offset and length.
READ_RANGE = """\
import base64, os, sys
try: file = open(os.path.expanduser(os.path.expandvars(sys.argv[1])), "rb")
except OSError as error: sys.exit(error.strerror)
print(os.fstat(file.fileno()).st_size)
data = os.pread(file.fileno(), int(sys.argv[3]), int(sys.argv[2]))
for start in range(0, len(data), 6144): print(base64.b64encode(data[start:start + 6144]).decode())
"""
