"""The `fit` command."""

from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli import sizing_flags as flags
from llamalift.cli.options import BaseFolder, Json, UnusedStack, running


def fit(
    command: typer.Context,
    model: Annotated[str, typer.Argument(help="A source, as in a stack file.")],
    context: flags.ContextFlag = None,
    parallel: flags.ParallelFlag = None,
    kv: flags.KvFlag = None,
    kv_type: flags.KvTypeFlag = None,
    gpu: flags.GpuFlag = None,
    gpus: Annotated[int, typer.Option(min=1, max=16, metavar="N", help="How many of it.")] = 1,
    gpu_layers: flags.GpuLayersFlag = None,
    cpu_experts: flags.CpuExpertsFlag = None,
    draft: flags.DraftFlag = None,
    vision: flags.VisionFlag = None,
    lora: flags.LoraFlag = None,
    quantize: flags.QuantizeFlag = None,
    folder: BaseFolder = None,
    stack: UnusedStack = "local",
    as_json: Json = False,
) -> None:
    """Size a model from its header, or list a repository's quantisations against GPUs."""
    from llamalift.cli.render.fit import show_fit
    from llamalift.workflows.fit import FitRequest, fit_model

    keys = flags.model_keys(command)
    with running(None, as_json=as_json) as output:
        request = FitRequest(keys, (folder or Path()).expanduser(), gpu, gpus)
        show_fit(output, fit_model(request, output), gpus)
