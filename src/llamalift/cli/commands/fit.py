"""The `fit` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from llamalift.cli.options import BaseFolder, Json, UnusedStack, running


def _key(metavar: str, text: str) -> Any:
    """Return a flag for a key of the stack file. It is text, to take all that the key does."""
    return typer.Option(metavar=metavar, help=text)


def fit(
    model: Annotated[str, typer.Argument(help="A source, as in a stack file.")],
    context: Annotated[str | None, _key("N", "Tokens for a request: 8192, 32k or max.")] = None,
    parallel: Annotated[str | None, _key("N", "Requests served at once; 4 if unset.")] = None,
    kv: Annotated[str | None, _key("K", "shared, or per_slot.")] = None,
    kv_type: Annotated[str | None, _key("T", "f16, q8_0, q4_0 and so on.")] = None,
    gpu: Annotated[str | None, _key("G", "A card such as a6000, or a size such as 24gb.")] = None,
    gpus: Annotated[int, typer.Option(min=1, max=16, metavar="N", help="How many of it.")] = 1,
    gpu_layers: Annotated[str | None, _key("N", "Layers on the GPUs.")] = None,
    cpu_experts: Annotated[str | None, _key("N", "Layers whose experts stay in RAM.")] = None,
    draft: Annotated[
        str | None, _key("SOURCE", "auto, mtp, eagle3, dflash, ngram or a source.")
    ] = None,
    vision: Annotated[str | None, _key("SOURCE", "A vision projector, or auto.")] = None,
    folder: BaseFolder = None,
    stack: UnusedStack = "local",
    as_json: Json = False,
) -> None:
    """Size a model from its header, or list a repository's quantisations against GPUs."""
    from llamalift.cli.render.fit import show_fit
    from llamalift.workflows.fit import FitRequest, fit_model

    keys = {
        "source": model,
        "context": context,
        "parallel": parallel,
        "kv": kv,
        "kv_type": kv_type,
        "gpu_layers": gpu_layers,
        "cpu_experts": cpu_experts,
        "draft": draft,
        "vision": vision,
    }
    with running(None, as_json=as_json) as output:
        given = {key: value for key, value in keys.items() if value is not None}
        request = FitRequest(given, (folder or Path()).expanduser(), gpu, gpus)
        show_fit(output, fit_model(request, output), gpus)
