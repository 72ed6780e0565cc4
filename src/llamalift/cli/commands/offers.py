"""The `offers` command."""

from pathlib import Path
from typing import Annotated

import typer

from llamalift.cli import sizing_flags as flags
from llamalift.cli.options import BaseFolder, Json, UnusedStack, running
from llamalift.cli.sizing_flags import given_keys, key_option


def offers(
    command: typer.Context,
    model: Annotated[
        str | None, typer.Argument(help="A source, as in a stack file.", show_default=False)
    ] = None,
    cloud: Annotated[
        list[str] | None, key_option("C", "Only this cloud, or several with commas.")
    ] = None,
    gpu: flags.GpuFlag = None,
    gpus: Annotated[str | None, key_option("N", "Only machines with so many GPUs.")] = None,
    region: Annotated[
        list[str] | None, key_option("R", "Only this region, or several with commas.")
    ] = None,
    max_price: Annotated[str | None, key_option("P", "At most so many USD an hour.")] = None,
    spot: Annotated[bool, typer.Option("--spot", help="Spot prices, on AWS and Vast.")] = False,
    tier: Annotated[
        str | None, key_option("T", "datacenter, verified or any, on RunPod and Vast.")
    ] = None,
    prefer: Annotated[str | None, key_option("ORDER", "price, speed or value.")] = None,
    context: flags.ContextFlag = None,
    parallel: flags.ParallelFlag = None,
    kv: flags.KvFlag = None,
    kv_type: flags.KvTypeFlag = None,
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
    """List what the clouds have now, and whether a model fits it."""
    from llamalift.cli.render.choosing.offers import show_offers
    from llamalift.workflows.offers import OffersRequest, list_offers

    machine_keys = given_keys(
        cloud=",".join(cloud) if cloud else None,
        gpu=gpu,
        gpus=gpus,
        region=",".join(region) if region else None,
        max_price=max_price,
        spot="true" if spot else None,
        tier=tier,
        prefer=prefer,
    )
    model_keys = flags.model_keys(command)
    with running(None, as_json=as_json) as output:
        request = OffersRequest(machine_keys, model_keys, (folder or Path()).expanduser())
        show_offers(output, list_offers(request, output))
