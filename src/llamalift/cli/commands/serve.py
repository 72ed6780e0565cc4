"""The `serve` command."""

import re
from functools import partial
from typing import Annotated

import typer

from llamalift.cli.options import (
    AcceptHostKey,
    Folder,
    Json,
    Yes,
    intent_with,
    running,
    stack_option,
)
from llamalift.cli.sizing_flags import (
    ContextFlag,
    CpuExpertsFlag,
    DraftFlag,
    GpuFlag,
    GpuLayersFlag,
    KvTypeFlag,
    LoraFlag,
    QuantizeFlag,
    VisionFlag,
    key_option,
)
from llamalift.errors import BadInput

Text = str | None


def serve(
    command: typer.Context,
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="OWNER/REPO[:QUANTISATION], a path or a URL.")
    ],
    cloud: Annotated[
        Text,
        key_option(
            "C", "A cloud, several, or local. Unset, those with credentials, or else local."
        ),
    ] = None,
    host: Annotated[
        Text, key_option("USER@HOST", "A machine of your own, in place of a cloud.")
    ] = None,
    gpu: GpuFlag = None,
    gpus: Annotated[Text, key_option("N", "How many GPUs, or auto.")] = None,
    max_price: Annotated[Text, key_option("USD", "The most to pay for an hour.")] = None,
    region: Annotated[Text, key_option("R", "The cloud's region, or several.")] = None,
    tier: Annotated[
        Text, key_option("T", "datacenter, verified or any, on RunPod and Vast.")
    ] = None,
    prefer: Annotated[Text, key_option("P", "price, speed or value.")] = None,
    quantize: QuantizeFlag = None,
    lora: LoraFlag = None,
    context: ContextFlag = None,
    parallel: Annotated[Text, key_option("N", "Requests served at once; 1 if unset.")] = None,
    kv_type: KvTypeFlag = None,
    gpu_layers: GpuLayersFlag = None,
    cpu_experts: CpuExpertsFlag = None,
    draft: DraftFlag = None,
    vision: VisionFlag = None,
    sha256: Annotated[Text, key_option("SUM", "The model's checksum, which a URL needs.")] = None,
    install: Annotated[Text, key_option("ROUTE", "auto, conda, docker, source and so on.")] = None,
    backend: Annotated[Text, key_option("B", "auto, cpu, cuda and so on.")] = None,
    port: Annotated[
        Text, key_option("N", "The server's port; 8080, or the next that is free.")
    ] = None,
    max_hours: Annotated[
        Text, key_option("H", "Stop a rented machine after this; 8 if unset.")
    ] = None,
    idle_minutes: Annotated[
        Text, key_option("M", "Or once it is idle this long; 60 if unset.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Any other key, as in models.tools=true. KEY= resets one.",
        ),
    ] = None,
    folder: Folder = None,
    stack: Annotated[Text, stack_option("Unset, the stack is named after the model.")] = None,
    yes: Yes = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a machine that no longer suits the stack.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until there is stock.")] = False,
    accept_host_key: AcceptHostKey = False,
    as_json: Json = False,
) -> None:
    """Serve a model: write its stack file, bring it up, and connect."""
    from llamalift.cli.render.serving.serve import show_choice, show_served
    from llamalift.workflows.serve import workflow
    from llamalift.workflows.serve.stack_text import keys_of_flags

    with running(folder, as_json=as_json) as output:
        keys = dict(map(_split_setting, settings or ())) | keys_of_flags(command.params)
        request = workflow.ServeRequest(model, keys, stack, folder)
        intent = intent_with(yes=yes, replace=replace, wait=wait, accept_host_key=accept_host_key)
        show_served(output, workflow.serve(request, intent, output, partial(show_choice, output)))


def _split_setting(setting: str) -> tuple[str, str]:
    match = re.fullmatch(r"(\w+(?:\.\w+)*)=(.*)", setting, re.DOTALL)
    if not match:
        raise BadInput("--set takes KEY=VALUE.", remedy="Write, say, --set models.tools=true.")
    if match[1] in ("models", "models.source"):
        raise BadInput(f"--set cannot change {match[1]}.", remedy="Give the source as MODEL.")
    return match[1], match[2]
