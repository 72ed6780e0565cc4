"""What `down` prints."""

from llamalift.cli.render.hints import adapt
from llamalift.cli.render.output import Output
from llamalift.cli.render.stack.volumes import volumes_json
from llamalift.workflows.down.result import DownResult


def show_down(output: Output, result: DownResult) -> None:
    """Print what came of a `down`, as text and as JSON. Raise its failure, if it has one."""
    summary: dict[str, object] = {
        "stack": result.stack,
        "state": "absent",
        "stopped": [each.machine.summary() for each in result.outcomes if each.is_stopped],
    }
    if result.stack is None and not result.outcomes:
        output.say(
            "No other stack is running." if result.others_may_run else "No stack is running."
        )
    else:
        show_endings(output, result)
        summary["still_billing"] = result.still_billing.items
        summary["volumes"] = volumes_json(result.kept_volumes)
        summary["deleted_volumes"] = volumes_json(result.deleted_volumes)
    output.result(summary)


def show_endings(output: Output, result: DownResult) -> None:
    """Print what still bills, or raise any failure. Each machine's end has been told already."""
    if result.failure:
        for other in result.failures:
            if other is not result.failure:
                output.note(f"error: {other}")
        raise result.failure
    if not result.outcomes:
        output.say(f"Stack {result.stack} is not running.")
    for volume in result.kept_volumes:
        output.say(adapt(volume.billing_notice(str(result.stack)), None))
    for warning in result.still_billing.warnings:
        output.note(warning)
    if items := result.still_billing.items:
        output.say("\n  ".join(["Still billing on that account:", *items]))
