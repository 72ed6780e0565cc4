"""A site's or a team's list of models, whose entries a stack names as list:ALIAS."""

import posixpath
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from llamalift.errors import BadInput, suggest
from llamalift.models.sources.cluster import ClusterFiles
from llamalift.spec.fields import BadKey, Section, as_list
from llamalift.spec.file_flags import ON_HOST, rename_files
from llamalift.spec.load import parse_as
from llamalift.spec.reading.limits import MAX_BYTES, as_text, read_text
from llamalift.spec.reading.mistakes import explain_error
from llamalift.spec.sections.answers import BUILT_IN_TEMPLATES
from llamalift.spec.sections.model import ModelSpec
from llamalift.spec.source import HubSource, ListedSource, PathSource, parse_source
from llamalift.spec.stack import Spec


class ModelList(Section):
    """The file that `machine.slurm.model_list` names."""

    format: Annotated[Literal["1"], BeforeValidator(str)] = "1"
    models: Annotated[tuple[ModelSpec, ...], BeforeValidator(as_list), Field(min_length=1)]


def with_listed(spec: Spec, base: Path, cluster: ClusterFiles) -> Spec:
    """Return the stack with each list:ALIAS replaced by that entry, under the stack's own keys."""
    sources = [parse_source(model.source) for model in spec.models]
    if not (spec.machine.slurm and any(isinstance(each, ListedSource) for each in sources)):
        return spec
    where = spec.machine.slurm.model_list
    entries = _read_entries(where, base, cluster)
    models = [
        _merge_entry(model, source.name, entries, where)
        if isinstance(source, ListedSource)
        else model
        for model, source in zip(spec.models, sources, strict=True)
    ]
    return spec.model_copy(update={"models": tuple(models)})


def _read_entries(where: str, base: Path, cluster: ClusterFiles) -> dict[str, dict[str, Any]]:
    on_cluster = where.lower().startswith("cluster:")
    path = where.partition(":")[2].strip() if on_cluster else where
    try:
        if on_cluster:
            text = as_text(cluster.read(path, 0, MAX_BYTES + 1), where)
        else:
            text = read_text(base / Path(path).expanduser())
    except BadInput as error:
        raise BadKey("machine.slurm.model_list", f"{error} It is to name the models.") from None
    found: dict[str, dict[str, Any]] = {}
    taken = set()
    for model in parse_as(ModelList, text, where).models:
        if not model.alias or model.alias.lower() in taken:
            raise BadInput(f"{where}: {model.source} needs an alias of its own, to be named by.")
        taken.add(model.alias.lower())
        found[model.alias] = entry = model.model_dump(exclude_unset=True)
        folder = posixpath.dirname(path)
        parts = (entry, entry.get("draft"), entry.get("vision"), *entry.get("lora", ()))
        for part in filter(None, parts):
            for key in ("source", "base"):
                if part.get(key):
                    part[key] = _beside(part[key], base, folder, on_cluster=on_cluster)
        entry |= _files_beside(model, folder, on_cluster=on_cluster)
    return found


def _files_beside(model: ModelSpec, folder: str, *, on_cluster: bool) -> dict[str, Any]:
    """Return the entry's keys that name small files, with their paths taken as a source's are."""

    def beside(name: str) -> str:
        if name.startswith(ON_HOST):
            return name
        path = name if name.startswith("~") else posixpath.join(folder, name)
        return f"{ON_HOST}{path}" if on_cluster else path

    keys: dict[str, Any] = {}
    if model.extra_args:
        keys["extra_args"] = rename_files(model.extra_args, lambda name, _: beside(name))
    if model.template and model.template not in BUILT_IN_TEMPLATES:
        keys["template"] = beside(model.template)
    return keys


def _beside(text: str, base: Path, folder: str, *, on_cluster: bool) -> str:
    """Return a source with its path taken from the list's own folder.

    So a site's list never names a file of the user's.
    """
    source = None if text == "auto" else parse_source(text)
    if isinstance(source, HubSource) and not on_cluster and text.lower().endswith(".gguf"):
        is_beside = (base / Path(folder).expanduser() / text).is_file()
        if is_beside:
            source = PathSource(text)
    if not isinstance(source, PathSource):
        return text
    path = source.path if source.path.startswith("~") else posixpath.join(folder, source.path)
    path = posixpath.normpath(path)
    if on_cluster:
        return f"cluster:{path}"
    return path if path.startswith(("/", "~", "../")) else f"./{path}"


def _merge_entry(
    model: ModelSpec, name: str, entries: dict[str, dict[str, Any]], where: str
) -> ModelSpec:
    entry = next((each for alias, each in entries.items() if alias.lower() == name.lower()), None)
    if entry is None:
        raise BadKey("models.source", f"{where} has no {name}. {suggest(name, entries)}")
    try:
        own = model.model_dump(exclude_unset=True, exclude={"source"})
        return ModelSpec.model_validate({**entry, **own})
    except ValidationError as error:
        reason = explain_error(error.errors()[0])
        raise BadKey("models", f"with what {where} sets for {name}: {reason}") from None
