"""Having a host convert and quantise a part whose inputs it has."""

from pathlib import Path

from llamalift.errors import LlamaliftError
from llamalift.files import file_sha256
from llamalift.models.convert.scripts import requirements_of, scripts_archive
from llamalift.onhost.convert import making
from llamalift.onhost.download.checked_file import HostFile
from llamalift.plan.part import Part
from llamalift.plan.routes.quantizer import OWN, quantizer_type
from llamalift.provision.context import StepContext
from llamalift.provision.convert.environments import (
    Environment,
    converter_specs,
    install_converter,
    install_quantizer,
)
from llamalift.provision.convert.sources import recipe_of, work_path, write_order
from llamalift.transfer.single_file import FileCopier
from llamalift.values.lock import LockedScripts
from llamalift.values.progress import Report, size


def needs_script(context: StepContext, part: Part) -> bool:
    """Return whether llama.cpp's script has yet to run for a part whose result the host lacks."""
    if not part.locked.scripts:
        return False
    return not context.agent.call(making.is_converted, part.path_on_host)


def require_memory(context: StepContext, part: Part) -> None:
    """Raise if the host has less RAM than making the part may take."""
    have = context.facts.login_ram_mib << 20
    if (needed := recipe_of(part).ram_bytes) > have:
        where = "this computer" if context.agent.host.is_local else "the host"
        raise LlamaliftError(
            f"Making {part.locked.file_name} may take {size(needed)} of RAM, and {where} has "
            f"{size(have)}.",
            remedy="Put the model on the Hub and use a larger machine, which then converts it, or "
            "serve a GGUF file that was made elsewhere.",
        )


def prepare_converter(context: StepContext, part: Part, report: Report) -> Environment:
    """Install the environment that the part's scripts ask for, unless the host has it."""
    require_memory(context, part)
    requirements = requirements_of(_fetch_scripts(context, part, report))
    return install_converter(context, converter_specs(requirements), report)


def convert_part(context: StepContext, part: Part, report: Report) -> str:
    """Run llama.cpp's script on the host, and return the words for what it did."""
    agent = context.agent
    environment = prepare_converter(context, part, report)
    archive = _fetch_scripts(context, part, report)
    on_host = HostFile(
        path=work_path(part, "scripts.tar.gz"),
        size=archive.stat().st_size,
        sha256=file_sha256(archive),
    )
    FileCopier(agent, report).copy_to_host(on_host, archive)
    agent.start(making.convert, name="convert", report=report)(
        order=write_order(context, part),
        python=f"{environment.folder}/bin/python",
        scripts=on_host["path"],
        tools=environment.tools,
    )
    return f"converted by the script of llama.cpp {_scripts_of(part).build}"


def quantize_part(context: StepContext, part: Part, report: Report) -> str:
    """Run the engine's own llama-quantize or else conda-forge's, and return the words for that."""
    agent = context.agent
    wanted = quantizer_type(part)
    assert wanted is not None
    require_memory(context, part)
    tools = {}
    source = OWN
    program = agent.call(making.find_own_quantizer, wanted)
    if program is None:
        environment = install_quantizer(context, part, report)
        program = [f"{environment.folder}/bin/llama-quantize"]
        tools = environment.tools
        source = environment.name
    agent.start(making.quantize, name="quantize", report=report)(
        order=write_order(context, part), program=program, tools=tools
    )
    matrix = ", with the importance matrix," if recipe_of(part).imatrix else ""
    return f"quantised to {wanted}{matrix} by {source}"


def _fetch_scripts(context: StepContext, part: Part, report: Report) -> Path:
    plan = context.plan
    return scripts_archive(_scripts_of(part), plan.mirrors, plan.timeouts.stall, report)


def _scripts_of(part: Part) -> LockedScripts:
    assert part.locked.scripts is not None
    return part.locked.scripts
