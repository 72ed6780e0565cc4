"""One model of a plan."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, Literal

from llamalift.plan.drafts import HeadType, choose_head, draft_tokens
from llamalift.plan.model_options.answers import Answers, choose_answers, defaults_in_force
from llamalift.plan.model_options.named_files import NamedFile
from llamalift.plan.model_options.purpose import Purpose, choose_purpose, only_embeds
from llamalift.plan.model_options.rope import require_context
from llamalift.plan.part import Part, PartLocation, Role
from llamalift.spec.drafts import DEFAULT_NGRAM, ngram_types, values_of
from llamalift.spec.fields import BadKey
from llamalift.spec.file_flags import files_in
from llamalift.spec.flags import Tuning, read_tuning
from llamalift.spec.sections.model import KvType, ModelSpec
from llamalift.spec.source import HubSource, parse_source
from llamalift.values.lock import Fitted, LockedModel, Sampling

if TYPE_CHECKING:
    from llamalift.onhost.download.checked_file import HostFile

LONGEST_DEFAULT_CONTEXT = 32768
_QUANTISED_BLOCK = 32
# An input has to fit one batch, whose buffers grow with it.
_DEFAULT_EMBEDDING_CONTEXT = 2048

_AS_WRITTEN = {"parallel", "kv", "kv_type", "max_tokens", "tools"}


class ModelPlan(PartLocation):
    """A model with its files found and its settings decided.

    `origin` and `locations` are those of the main model's files.
    """

    omitted_at_default = (
        "extra_location",
        "head",
        "ngram",
        "lora_places",
        "lora_scales",
        "answers",
        "named_files",
    )

    locked: LockedModel
    alias: str
    context: int
    parallel: int
    kv: Literal["shared", "per_slot"]
    kv_type: KvType
    gpu_layers: Literal["all"] | int = "all"
    cpu_experts: Literal["all"] | int = 0
    max_tokens: int | None
    extra_args: tuple[str, ...]
    answers: Answers = Answers()
    named_files: tuple[NamedFile, ...] = ()
    """Those of `template` and `extra_args` that are sent from this computer."""
    head: HeadType | None = None
    """The kind of head that drafts: the file `draft`, or with none the model's own layers."""
    ngram: bool = False
    """`draft` asks for n-grams. Flags in extra_args may turn them on too."""
    draft_tokens: int | None = None
    draft_place: PartLocation | None = None
    vision_place: PartLocation | None = None
    lora_places: tuple[PartLocation, ...] = ()
    lora_scales: tuple[float, ...] = ()
    """Both follow the order of the lock's adapters."""
    embedding: bool = False
    """It generates nothing. That holds for a reranker too."""
    tools: bool = False
    at_once: int | None = None
    """Behind a router: how many of the stack's models are in memory together."""
    bindings: bool = False
    """llama-cpp-python serves it: alone in memory, and with a full cache on sliding layers."""

    @property
    def main(self) -> Part:
        """The files of the model itself."""
        return _located("main", self.locked, self)

    @property
    def draft(self) -> Part | None:
        """The files of its draft, if that is a file of its own."""
        return _part("draft", self.locked.draft, self.draft_place)

    @property
    def vision(self) -> Part | None:
        """The file of its vision projector, if it has one."""
        return _part("vision", self.locked.vision, self.vision_place)

    @property
    def adapters(self) -> list[Part]:
        """The files of its LoRA adapters, in the stack file's order."""
        pairs = zip(self.locked.lora, self.lora_places, strict=False)
        return [_located("lora", locked, place) for locked, place in pairs]

    @property
    def parts(self) -> list[Part]:
        """All of those that it has, the main one first."""
        return [part for part in (self.main, self.draft, self.vision, *self.adapters) if part]

    @property
    def own_head(self) -> bool:
        """Whether it drafts with the prediction layers in its own file."""
        return bool(self.head) and not self.locked.draft

    @property
    def draft_type(self) -> str | None:
        """llama.cpp's name for drafting with its head or its draft model."""
        if self.head:
            return f"draft-{self.head}"
        return "draft-simple" if self.locked.draft else None

    @property
    def ngram_types(self) -> list[str]:
        """llama.cpp's names for the n-grams that it drafts from."""
        return ngram_types(self.arguments)

    @property
    def rerank(self) -> bool:
        """Whether it serves /v1/rerank, which to llama.cpp is embedding with its own pooling."""
        return self.embedding and values_of("--pooling", self.extra_args)[-1:] == ["rank"]

    @property
    def purpose(self) -> Purpose:
        """What it is served for."""
        if not self.embedding:
            return "text"
        return "rerank" if self.rerank else "embedding"

    @property
    def is_encoder(self) -> bool:
        """Whether its architecture cannot generate text."""
        return only_embeds(self.locked.shape)

    @property
    def size(self) -> int:
        """The bytes of all its parts."""
        return sum(part.size for part in self.parts)

    @property
    def arguments(self) -> tuple[str, ...]:
        """The flags that pass to the server as they are."""
        words = self.extra_args
        if self.ngram and not ngram_types(words):
            words = ("--spec-type", DEFAULT_NGRAM, *words)
        if self.embedding and not any(re.match("-u?b$|--u?batch.size", word) for word in words):
            return ("--batch-size", str(self.context), "--ubatch-size", str(self.context), *words)
        return words

    @property
    def sampling(self) -> Sampling:
        """What its keys set, and those of its source's defaults that no flag overrides."""
        if self.bindings or self.embedding:
            return {}
        defaults = defaults_in_force(self.locked.sampling or {}, self.answers, self.extra_args)
        return defaults | self.answers.sampling

    @property
    def hosts_own_files(self) -> list[str]:
        """The files that its server reads, and that are not sent from this computer."""
        sent = {file.name for file in self.named_files}
        names = [self.answers.template_file, *files_in(self.extra_args)]
        return [name for name in names if name and name not in sent]

    @property
    def tuning(self) -> Tuning:
        """What its flags do to memory."""
        return read_tuning(self.arguments)

    def gpus_among(self, count: int) -> list[int]:
        """Return the indices of those of `count` GPUs that get a share of it."""
        shares = self.tuning.shares[:count]
        return [n for n, share in enumerate(shares) if share] or list(range(count))

    def summary(self) -> dict[str, Any]:
        """Return the model as outputs and JSON show it."""
        settings = self.model_dump(include={"alias", "context", "parallel", "embedding"})
        if self.rerank:
            settings |= {"embedding": False, "rerank": True}
        if self.lora_scales:
            settings["lora"] = [
                {"source": part.locked.source, "scale": scale, "bytes": part.size}
                for part, scale in zip(self.adapters, self.lora_scales, strict=True)
            ]
        return {**settings, "source": self.locked.source, "bytes": self.size}

    def host_files(self) -> list["HostFile"]:
        """Return the main model's files, as they lie on the host."""
        return self.main.host_files()

    def identity(self) -> dict[str, Any]:
        """Return what is served and how, but not where it comes from or why it was chosen."""
        others = ("draft_place", "vision_place", "lora_places")
        places = dict.fromkeys((*PartLocation.model_fields, *others), True)
        # Older locks lack these, and to read them anew must restart nothing.
        counts = {"shape": {"experts", "used_experts", "width"}}
        locked: dict[str, Any] = {"fitted": True, "draft": counts, **counts}
        within = {"locked": locked, "named_files": {"__all__": {"location"}}}
        return self.model_dump(mode="json", exclude={**places, **within})

    def changed(self, **settings: object) -> "ModelPlan":
        """Return a copy with other settings, which are not checked."""
        return self.model_copy(update=settings)

    def with_fitted(self, fitted: Fitted) -> "ModelPlan":
        """Return a copy that has the fitted context, and remembers what it was fitted to."""
        locked = self.locked.model_copy(update={"fitted": fitted})
        return self.changed(locked=locked, context=fitted.context)


def plan_model(spec: ModelSpec, parts: Sequence[Part], *, bindings: bool = False) -> ModelPlan:
    """Decide a model's settings from its entry and its files, and refuse what cannot work.

    The main part comes first. A context of max starts as the default, until it is fitted.
    """
    main = parts[0]
    shape = parts[0].locked.shape
    others = {part.role: part for part in parts[1:]}
    adapters = [part for part in parts if part.role == "lora"]
    nested = {role: part.locked for role, part in others.items()}
    purpose = choose_purpose(spec, main.locked, bindings=bindings)
    embedding = purpose != "text"
    words = spec.arguments
    if purpose == "rerank" and not values_of("--pooling", words):
        words = (*words, "--pooling", "rank")
    longest = _DEFAULT_EMBEDDING_CONTEXT if embedding else LONGEST_DEFAULT_CONTEXT
    default = min(shape.trained_context, longest)
    _require_possible(spec, main.locked)
    if bindings and [adapter.scale for adapter in spec.lora] not in ([], [1]):
        raise BadKey(
            "models.lora",
            "llama-cpp-python takes one adapter, at scale 1. Use server: llama-server.",
        )
    if isinstance(spec.context, int):
        require_context(spec.context, main.locked, words, bindings=bindings)
    head = None
    tokens = None
    if spec.draft and spec.draft.type != "ngram":
        head = choose_head(spec.draft, main.locked, nested.get("draft"))
        tokens = draft_tokens(spec.draft, head, spec.extra_args)
    return ModelPlan(
        locked=main.locked.model_copy(
            update={
                "fitted": None,
                "draft": nested.get("draft"),
                "vision": nested.get("vision"),
                "lora": tuple(part.locked for part in adapters),
            }
        ),
        origin=main.origin,
        locations=main.locations,
        extra_location=main.extra_location,
        alias=spec.alias or _default_alias(spec, main.locked),
        context=spec.context if isinstance(spec.context, int) else default,
        # llama.cpp counts the output as a layer.
        gpu_layers=_or_all(spec.gpu_layers, shape.layers + 1),
        cpu_experts=_or_all(spec.cpu_experts, shape.layers),
        head=head,
        ngram=bool(spec.draft and spec.draft.uses_ngrams),
        draft_tokens=tokens,
        draft_place=_place(others.get("draft")),
        vision_place=_place(others.get("vision")),
        lora_places=tuple(filter(None, map(_place, adapters))),
        lora_scales=tuple(adapter.scale for adapter in spec.lora),
        embedding=embedding,
        extra_args=words,
        answers=choose_answers(spec, purpose),
        bindings=bindings,
        **spec.model_dump(include=_AS_WRITTEN),
    )


def can_quantise_cache(locked: LockedModel) -> bool:
    """Return whether the model's head size allows a quantised KV cache."""
    return locked.shape.head_size % _QUANTISED_BLOCK == 0


def _require_possible(spec: ModelSpec, locked: LockedModel) -> None:
    name = locked.source
    shape = locked.shape
    if spec.cpu_experts and not shape.expert_bytes:
        raise BadKey(
            "models.cpu_experts",
            f"{name} is a dense model, with no experts. Remove the key; gpu_layers keeps whole "
            "layers on the CPU.",
        )
    if "q" in spec.kv_type and not can_quantise_cache(locked):
        raise BadKey(
            "models.kv_type",
            f"{spec.kv_type} needs a head size that is a multiple of {_QUANTISED_BLOCK}, and "
            f"{name} has {shape.head_size}. Use f16.",
        )


def _or_all(count: Literal["all"] | int, whole: int) -> Literal["all"] | int:
    return "all" if count == "all" or count >= whole else count


def _part(role: Role, locked: LockedModel | None, place: PartLocation | None) -> Part | None:
    if not (locked and place):
        return None
    return _located(role, locked, place)


def _located(role: Role, locked: LockedModel, place: PartLocation) -> Part:
    return Part(
        role=role,
        locked=locked,
        origin=place.origin,
        locations=place.locations,
        extra_location=place.extra_location,
    )


def _place(part: Part | None) -> PartLocation | None:
    return PartLocation(**part.model_dump(include=set(PartLocation.model_fields))) if part else None


def _default_alias(spec: ModelSpec, locked: LockedModel) -> str:
    source = parse_source(spec.source)
    name = source.repo if isinstance(source, HubSource) else locked.file_name
    name = re.sub(r"(?i)(-\d{5}-of-\d{5})?[-_.]gguf$", "", PurePosixPath(name).name)
    return re.sub(r"[^\w.-]+", "-", name).lower() or "model"
