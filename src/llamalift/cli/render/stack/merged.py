"""What `plan --merged` prints."""

from llamalift.cli.render.output import Output
from llamalift.workflows.setup.merged import MergedStack


def show_merged(output: Output, stack: str, merged: MergedStack) -> None:
    """Print the merged file, and nothing else that would spoil a copy of it."""
    if not output.as_json:
        output.say(merged.text.removesuffix("\n"))
    output.result({"stack": stack, "files": merged.files, "merged": merged.data})
