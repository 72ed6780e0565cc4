"""The set-up steps as Fabric tasks, and your own: fab -r provision --list"""

from shlex import quote

from llamalift.tasks import StackHost, collection, stack_task

namespace = collection(__file__)


@stack_task
def check(host: StackHost, folder: str = ".") -> None:
    """An example of your own task: prove the server again, and show the room on its disk."""
    host.steps("proof")
    host.run("sh", "-c", 'du -hL "$LLAMALIFT_MODEL_PATH"')
    host.connection.run(f"df -h -- {quote(folder)}", in_stream=False)


namespace.add_task(check)
