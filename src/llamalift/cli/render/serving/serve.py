"""What `serve` prints."""

from llamalift.cli.render.hints import command
from llamalift.cli.render.output import Output
from llamalift.cli.render.serving.connect import show_connection
from llamalift.plan.plan import Plan
from llamalift.values.progress import size
from llamalift.workflows.serve.workflow import ServeResult


def show_choice(output: Output, stack: str, plan: Plan) -> None:
    """Print what is about to be served, and where. `up` then shows a rented machine's offer."""
    (model,) = plan.models
    machine = plan.machine
    if machine.kind.has_offers:
        where = f"rented from {machine.where}"
    else:
        where = f"{machine.login or 'this computer'}; nothing is rented"
    about = "about " if model.locked.converted else ""
    output.say(f"Stack {stack}")
    output.table(
        {
            "Model": f"{model.locked.source}, {about}{size(model.size)}",
            "Context": f"{model.context:,} tokens",
            "Machine": where,
        }
    )


def show_served(output: Output, result: ServeResult) -> None:
    """Print how to use the server, where its file is, and what to type next."""
    stack = result.stack
    ready = result.up
    unchanged = "" if ready.changed else "; nothing had to change"
    output.say(f"\nStack {stack.name} is ready{unchanged}.")
    details = show_connection(output, ready.connection) if ready.connection else {}
    output.say()
    rows: dict[str, object] = {"Stack file": result.file}
    if ready.connection and ready.connection.endpoint.find_model("text"):
        rows["Chat"] = command(stack.project, stack.name, "chat")
    rows["Stop"] = command(stack.project, stack.name, "down")
    output.table(rows)
    if ready.connect_failure:
        raise ready.connect_failure
    output.result(
        {
            "stack": stack.name,
            "file": str(result.file),
            "state": "ready",
            "changed": ready.changed,
            "machine": ready.machine.summary(),
            "proof": ready.proof.plain(),
            **details,
        }
    )
