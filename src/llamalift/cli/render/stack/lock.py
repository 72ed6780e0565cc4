"""What `lock` prints."""

from llamalift.cli.render.output import Output
from llamalift.workflows.lock import LockResult


def show_lock(output: Output, result: LockResult) -> None:
    """Print what the new lock file has that the one before it did not, and what it has dropped."""
    output.say(f"Wrote {result.path}.")
    if result.unreadable:
        output.say("The file before it could not be read, so all is locked anew.")
    output.table([(key, _describe(before, after)) for key, before, after in result.changes])
    if not result.is_changed:
        output.say("Nothing changed.")
    elif not result.changes:
        output.say("The models' files and the engine are as they were.")
    if result.dropped:
        names = ", ".join(each.key for each in result.dropped)
        output.say(f"Dropped what the last host had, which the next set-up records: {names}.")
    changes = [
        {"key": key, "from": before, "to": after}
        for key, before, after in (*result.changes, *result.dropped)
    ]
    output.result({**result.lock.plain(), "changed": result.is_changed, "changes": changes})


def _describe(before: str | None, after: str | None) -> str:
    if before and after:
        return f"{before} -> {after}"
    return f"added: {after}" if after else f"removed: {before}"
