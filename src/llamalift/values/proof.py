"""What showed that a server works."""

from collections.abc import Iterator

from pydantic import Field

from llamalift.values.base import Value
from llamalift.values.lock import Sampling


class AdapterProof(Value):
    """Where one LoRA adapter lies in memory, and how strongly the server applies it."""

    source: str
    path: str
    """Of its file on the host."""
    scale: float
    weights_mib: dict[str, float]

    def __str__(self) -> str:
        return f"adapter {self.source} at scale {self.scale:g}, {describe_sizes(self.weights_mib)}"


class ModelProof(Value):
    """Where one model lies in memory, and what it answered."""

    omitted_at_default = ("draft_type", "ngram_drafted", "scores", "lora", "template", "sampling")

    alias: str
    path: str
    """Of its file on the host."""
    verdict: str
    """`full`; or, where the stack asks for it, `partial` or `none`. Anything else fails `up`."""
    weights_mib: dict[str, float]
    kv_mib: dict[str, float]
    context: int | None
    gpu_memory_mib: int | None
    """In use, by the driver's count. Unset where the driver does not tell."""
    prompt: str
    answer: str
    tokens: int
    tokens_per_second: float
    slots: int | None = None
    kv_type: str | None = None
    flash_attention: bool | None = None
    max_tokens: int | None = None
    senses: tuple[str, ...] = ()
    """What it takes beside text: `vision`, `audio`."""
    dimensions: int | None = None
    """Of an embedding."""
    drafted: int | None = None
    accepted: int | None = None
    """Of the drafted tokens."""
    draft_acceptance: float | None = None
    tool_call: str | None = None
    draft_type: str | None = None
    """The kind of head that drafted: `mtp`, `eagle3` or `dflash`."""
    ngram_drafted: int | None = None
    """Tokens that n-grams drafted of a text that repeats."""
    scores: tuple[float, ...] | None = None
    """A reranker's, for a document that answers the prompt and for one that does not."""
    lora: tuple[AdapterProof, ...] = ()
    template: str | None = None
    """The stack's file, which the server gave as its chat template."""
    sampling: Sampling = Field(default_factory=dict)
    """What the stack or generation_config.json sets, and the server gave as its defaults."""

    def __str__(self) -> str:
        where = {
            "none": "on the CPU, as planned",
            "partial": "split between GPU and CPU, as planned",
        }.get(self.verdict, "on the GPU, but for the token embeddings")
        return f"{where}: {'; '.join([*self._describe_memory(), *self._describe_work()])}"

    def _describe_memory(self) -> Iterator[str]:
        yield f"weights {describe_sizes(self.weights_mib)}"
        yield from map(str, self.lora)
        if self.kv_mib:
            yield f"KV cache {describe_sizes(self.kv_mib)}"
        if self.context:
            yield f"{self.context:,} tokens of context"
        if self.gpu_memory_mib:
            yield f"{self.gpu_memory_mib:,} MiB of GPU memory in use"
        if (self.slots or 1) > 1:
            yield f"{self.slots} slots"

    def _describe_work(self) -> Iterator[str]:
        decimals = 1 if self.tokens_per_second < 10 else 0
        yield f"{self.tokens_per_second:,.{decimals}f} tokens a second"
        if self.drafted:
            share = f"{self.draft_acceptance:.0%}"
            yield f"{self.accepted} of {self.drafted} drafted tokens accepted ({share})"
        if self.draft_type:
            yield f"drafts with its {self.draft_type} head"
        if self.ngram_drafted:
            yield f"n-grams drafted {self.ngram_drafted} tokens of repeated text"
        if self.scores:
            yield f"scores {self.scores[0]:.3g} for a match and {self.scores[1]:.3g} for another"
        if self.dimensions:
            yield f"embeddings of {self.dimensions:,} values"
        if self.senses:
            yield f"takes {' and '.join(self.senses)} input"
        if self.template:
            yield f"uses the template {self.template}"
        if self.tool_call:
            yield f"called {self.tool_call}"


class Proof(ModelProof):
    """The first model's proof, and what holds for all."""

    models: tuple[ModelProof, ...]
    backend: str
    install: str
    build: str | None = None
    """Of llama.cpp, such as b12651; for the bindings, their release."""
    python: str | None = None
    """For the bindings, the interpreter of their virtual environment."""
    web_ui: bool = False
    pid: int
    """0 when nothing serves."""
    stamp: str
    """The proven process and its settings. Another process has to be proven again."""

    def __str__(self) -> str:
        if len(self.models) > 1:
            return "\n".join(f"{model.alias} {model}" for model in self.models)
        return super().__str__()


def describe_sizes(sizes: dict[str, float]) -> str:
    """Return each device's MiB in words, the largest first."""
    largest_first = sorted(sizes, key=lambda device: -sizes[device])
    return " and ".join(f"{sizes[device]:,.1f} MiB on {device}" for device in largest_first)
