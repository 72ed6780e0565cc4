"""The sections that name files beside a model: its draft, its projector and its adapters."""

import os
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from llamalift.spec import drafts
from llamalift.spec.fields import Section, Sha256, Text, as_list, is_off
from llamalift.spec.source import (
    HubSource,
    PathSource,
    UrlSource,
    canonical_source,
    parse_source,
    why_no_file,
    without_secrets,
)

MAX_ADAPTERS = 64
SIZING_ONLY = {"sizing_only": True}
"""The validation context for a model that is never downloaded, and so needs no checksum."""


class SourcedSpec(Section):
    """What all sections have that name a model's files."""

    auto_words: ClassVar[tuple[str, ...]] = ()
    """The words that leave the source to llamalift."""
    is_main: ClassVar[bool] = False

    source: Text = Field(
        description="OWNER/REPO, OWNER/REPO:QUANTISATION, OWNER/REPO/FILE.gguf, a Hub page, a URL, "
        "s3://BUCKET/FILE.gguf, or a path on your computer. On Slurm, also cluster:PATH, and "
        "for a main model list:NAME."
    )
    sha256: Annotated[tuple[Sha256, ...], BeforeValidator(as_list)] = Field(
        default=(),
        description="Required for a URL, and checked for any source. A list for a split file.",
    )

    @model_validator(mode="before")
    @classmethod
    def _bare_source(cls, data: Any) -> Any:
        return {"source": data} if isinstance(data, str) else data

    @field_validator("source")
    @classmethod
    def _known_form(cls, value: str) -> str:
        if value.lower() in cls.auto_words:
            return "auto"
        source = parse_source(value)
        if not cls.is_main and isinstance(source, HubSource) and source.automatic:
            raise ValueError(":auto is for the main model. Name a quantisation, such as Q8_0.")
        return canonical_source(value)

    @model_validator(mode="after")
    def _checksum_suits_the_source(self, info: ValidationInfo) -> "SourcedSpec":
        source = None if self.source == "auto" else parse_source(self.source)
        if isinstance(source, UrlSource) and not self.sha256:
            if reason := why_no_file(source.url, os.environ.get("HF_ENDPOINT", "")):
                raise ValueError(reason)
            if info.context != SIZING_ONLY:
                raise ValueError("a URL needs sha256 beside it, as `sha256sum FILE` prints it.")
        if isinstance(source, HubSource) and source.automatic and self.sha256:
            raise ValueError("sha256 names one file, and :auto chooses among several. Keep one.")
        return self


class DraftSpec(SourcedSpec):
    """What guesses tokens ahead: a head, a small model of the same vocabulary, or n-grams."""

    auto_words = ("auto",)

    source: Text = Field(
        default="auto",
        description="Of a head or a small model, as for the main model. auto is the head inside "
        "the model's file, or else one beside it in its repository or folder.",
    )
    type: Annotated[drafts.DraftType, BeforeValidator(drafts.canonical_type)] = Field(
        default="auto",
        description="The kind of head, model for a whole one, or ngram for n-grams alone. auto "
        "reads it from the file.",
    )
    tokens: int | None = Field(
        default=None,
        ge=1,
        le=256,
        description="How many tokens it guesses at a time. Unset, 3 for mtp and eagle3, else 8.",
    )
    ngram: bool = Field(
        default=False, description="Text that repeats is drafted from n-grams, ahead of the rest."
    )

    @property
    def has_source(self) -> bool:
        """Whether the stack names the draft's file or repository."""
        return self.source != "auto"

    @property
    def uses_ngrams(self) -> bool:
        """Whether n-grams draft, alone or ahead of another draft."""
        return self.ngram or self.type == "ngram"

    @property
    def name(self) -> str:
        """Its source without secrets, or the words that stand for it, such as mtp+ngram."""
        name = without_secrets(self.source) if self.has_source else self.type
        if self.tokens and not self.has_source:
            name += f" x {self.tokens}"
        return f"{name}+ngram" if self.ngram and self.type != "ngram" else name

    @model_validator(mode="before")
    @classmethod
    def _words_as_keys(cls, data: Any) -> Any:
        return drafts.as_keys(data)

    @model_validator(mode="after")
    def _keys_agree(self) -> "DraftSpec":
        if self.type == "ngram" and (self.has_source or self.tokens):
            raise ValueError(
                "n-grams take no source and no tokens. For n-grams beside a draft, write "
                "ngram: true. Their length is --spec-ngram-mod-n-max in extra_args."
            )
        if self.type == "model" and not self.has_source:
            raise ValueError("a whole model (draft-simple) needs a file. Give draft its source.")
        if self.sha256 and not self.has_source:
            raise ValueError("sha256 names one file. Give its source too, or remove it.")
        return self


class VisionSpec(SourcedSpec):
    """A vision projector (mmproj). `auto` takes the one beside the model."""

    auto_words = ("auto", "true", "yes", "on")


class LoraSpec(SourcedSpec):
    """A LoRA adapter, which the server applies to the model's weights."""

    source: Text = Field(
        description="A GGUF adapter, in any form that a model's source takes; or a folder or "
        "repository that PEFT saved, which is converted."
    )
    scale: float = Field(
        default=1.0,
        ge=-100,
        le=100,
        description="How strongly it is applied. With 0 it is loaded, and only a request that "
        "asks for it gets it.",
    )
    base: Text | None = Field(
        default=None,
        description="For a PEFT adapter on a GGUF model: the repository or folder with the "
        "config.json of the model that it was trained on. Unset, the one that it names.",
    )

    @field_validator("scale")
    @classmethod
    def _rounded(cls, value: float) -> float:
        """Keep what the server's 32 bits can hold. It exits on a number that is too small."""
        return round(value, 6) + 0.0

    @field_validator("base")
    @classmethod
    def _repository_or_folder(cls, value: str | None) -> str | None:
        if value is None:
            return None
        source = parse_source(value)
        is_repository = isinstance(source, HubSource) and not source.tag
        if not (is_repository or isinstance(source, PathSource)):
            raise ValueError("write OWNER/REPO, or a folder that starts with ./, / or ~.")
        return canonical_source(value)


def _as_adapters(value: Any) -> Any:
    return () if value is None or is_off(value) else as_list(value)


def _each_once(adapters: tuple[LoraSpec, ...]) -> tuple[LoraSpec, ...]:
    if len(adapters) > MAX_ADAPTERS:
        raise ValueError(f"a model takes at most {MAX_ADAPTERS} adapters.")
    sources = [without_secrets(adapter.source) for adapter in adapters]
    for source in sources:
        if sources.count(source) > 1:
            raise ValueError(f"{source} is listed twice. List it once, with the scales added up.")
    return adapters


Adapters = Annotated[
    tuple[LoraSpec, ...], BeforeValidator(_as_adapters), AfterValidator(_each_once)
]
