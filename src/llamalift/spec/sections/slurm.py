"""The `machine.slurm` section."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from llamalift.spec.fields import Arguments, Section, Text, time_in, words

_ONE_JOB = "a stack is one job, which ends for good"
_FOLLOWED = "llamalift has to find the job and its output"
# Each with its short form, and what to tell.
_RESERVED = {
    "--clusters": ("-M", "set cluster"),
    "--job-name": ("-J", _FOLLOWED),
    "--chdir": ("-D", _FOLLOWED),
    "--output": ("-o", _FOLLOWED),
    "--error": ("-e", _FOLLOWED),
    "--quiet": ("-Q", _FOLLOWED),
    "--wait": ("-W", _FOLLOWED),
    "--wrap": (None, _FOLLOWED),
    "--test-only": (None, "`llamalift plan` does that"),
    "--array": ("-a", _ONE_JOB),
    "--dependency": ("-d", _ONE_JOB),
    "--requeue": (None, _ONE_JOB),
}
_GB_IN = {"m": 1 / 1024, "g": 1, "t": 1024}


def _clock(value: Any) -> Any:
    """Read Slurm's own forms of a time as hours, as far as they cannot be mistaken."""
    text = value.strip() if isinstance(value, str) else ""
    if re.fullmatch(r"\d+:\d+", text):
        raise ValueError(f"to Slurm {text} is minutes and seconds. Write {text}:00, or a number.")
    if match := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,5})(?::(\d\d?))?(?::(\d\d?))?", text):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return days * 24 + hours + minutes / 60 + seconds / 3600
    return value


def _gigabytes(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(?i)\s*([\d.]+) ?([mgt])i?b?\s*", value)
    return float(match[1]) * _GB_IN[match[2].lower()] if match else value


def _name(value: str) -> str:
    if re.search(r"^-|\s", value):
        raise ValueError(f"{value} is not a name. Write it with no space and no leading dash.")
    return value


def _names(value: Any) -> Any:
    return ",".join(map(str, words(value))) if isinstance(value, str | list) else value


def _module_line(value: Any) -> Any:
    """Read a list of modules, also as it is pasted from a site's guide."""
    return words(re.sub(r"^\s*module (load|add) ", "", value) if isinstance(value, str) else value)


_Name = Annotated[Text, AfterValidator(_name)]


class SlurmSpec(Section):
    """What Slurm is asked for."""

    scratch: Text = Field(
        description="Your folder on a file system that the login and compute nodes share. "
        "Variables such as $USER are those of your login there."
    )
    cluster: _Name | None = Field(default=None, description="Unset, the login node's own.")
    account: _Name | None = Field(default=None, description="Unset, your default account.")
    partition: Annotated[_Name, BeforeValidator(_names)] | None = Field(
        default=None, description="One, or several with commas. Unset, the site's default."
    )
    hours: Annotated[float, Field(gt=0, le=24 * 366), time_in(3600), BeforeValidator(_clock)] = (
        Field(default=1, description="The job's time limit: 4, 90m or 1-12:00:00.")
    )
    cpus: int | None = Field(default=None, ge=1, le=4096, description="Unset, the site's default.")
    memory: Annotated[float, Field(gt=0, le=1 << 16), BeforeValidator(_gigabytes)] | None = Field(
        default=None, description="RAM in GiB, or with a unit. Unset, it follows from the plan."
    )
    modules: Annotated[tuple[_Name, ...], BeforeValidator(_module_line)] = Field(
        default=(), description="What `module load` is given in the job."
    )
    sbatch_args: Arguments = Field(
        default=(), description="More options for sbatch. They override those of the keys."
    )
    ssh_to_nodes: bool = Field(
        default=True,
        description="false where the site forbids it: the server then listens on the node's "
        "cluster address.",
    )
    model_list: Text = Field(
        default="cluster:/etc/llamalift/models.yaml",
        description="The file that names the `list:` models: a path on your computer, or "
        "cluster:PATH.",
    )
    python: Text | None = Field(
        default=None, description="Python 3.9 or newer there. Unset, one on your login's PATH."
    )

    @field_validator("sbatch_args")
    @classmethod
    def _nothing_reserved(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        if value and not value[0].startswith("-"):
            raise ValueError(f"{value[0]} is not an option. Write them as in --qos=normal.")
        for flag, (short, why) in _RESERVED.items():
            if has_option(value, flag, short):
                raise ValueError(f"{flag} is not taken: {why}. Remove it.")
        # A list's item may hold an option and its value, as a #SBATCH line does.
        return tuple(
            word
            for item in value
            for word in (item.split(None, 1) if re.match(r"-[\w-]+\s", item) else [item])
        )


def has_option(arguments: tuple[str, ...], flag: str, short: str | None = None) -> bool:
    """Return whether sbatch would find the option. It also takes a long one that is cut short."""
    names = [re.split(r"[=\s]", word)[0] for word in arguments]
    cut = (name for name in names if len(name) > 4 and name not in ("--mem", "--gpus"))
    return (
        flag in names
        or any(map(flag.startswith, cut))
        or any(short and name.startswith(short) for name in names)
    )
