"""What showed that a server works."""

from llamalift.values.base import Value


class Proof(Value):
    verdict: str
    """`full` on a GPU, `none` on the `cpu` backend. Any other verdict fails `up`."""
    backend: str
    weights_mib: dict[str, float]
    kv_mib: dict[str, float]
    context: int | None
    prompt: str
    answer: str
    tokens: int
    tokens_per_second: float
    pid: int
    stamp: str
    """The proven process and its settings. Another process has to be proven again."""

    def __str__(self) -> str:
        def places(sizes: dict[str, float]) -> str:
            largest_first = sorted(sizes, key=lambda device: -sizes[device])
            return " and ".join(f"{sizes[device]:,.1f} MiB on {device}" for device in largest_first)

        on_cpu = self.backend == "cpu"
        where = "on the CPU, as planned" if on_cpu else "on the GPU, but for the token embeddings"
        return (
            f"{where}: weights {places(self.weights_mib)}; KV cache {places(self.kv_mib)}; "
            f"{self.tokens_per_second:,.0f} tokens a second"
        )
