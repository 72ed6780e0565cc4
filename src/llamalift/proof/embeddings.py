"""Whether the weights in system memory are just embedding tables, told from a log alone."""

from llamalift.proof.log import Load

# Bits for each value, by the names that the loader prints.
_BITS = {
    "f32": 32,
    "f16": 16,
    "bf16": 16,
    "q8_0": 8.5,
    "f8_e4m3": 8,
    "q6_k": 6.5625,
    "q5_1": 6,
    "q5_0": 5.5,
    "q5_k": 5.5,
    "q4_1": 5,
    "q4_0": 4.5,
    "q4_k": 4.5,
    "iq4_nl": 4.5,
    "iq4_xs": 4.25,
    "mxfp4": 4.25,
    "q3_k": 3.4375,
    "iq3_s": 3.4375,
    "iq3_xxs": 3.0625,
    "q2_k": 2.625,
    "iq2_s": 2.5625,
}
# These have a second table, with a row for each layer, that can outweigh all the rest.
_PER_LAYER_TABLES = ("gemma3n", "gemma4")
_PER_LAYER_WIDTH = 256
# The size of these models' second table cannot be worked out from what the log says.
_UNSIZED_TABLES = ("qwen4exp", "deepseek41", "limite")
_POSITION_TABLES = ("gpt2", "starcoder", "mpt", "bert")
# Command R+ at 16 bits: 256,000 tokens of 12,288 values.
_LARGEST_TABLE_MIB = 6001
# Only in a small model is the table more than a quarter of the rest.
_SMALL_MODELS_TABLE_MIB = 1100


def only_embeddings(
    load: Load, gpu_mib: float, system_mib: float, gpus: int, *, splits: int | None
) -> bool:
    """Return whether `system_mib` of weights are no more than what llama.cpp always keeps there.

    `splits` is the graph's count of them, where that tells of the weights.
    """
    if "overridden" in load.marks:
        return False
    figures = load.figures
    architecture = load.architecture or ""
    per_layer = architecture.startswith(_PER_LAYER_TABLES)
    # The graph leaves the CPU once for the embeddings, and then once for each GPU.
    few_splits = (splits or 0) <= 2 * gpus + 2
    if architecture in _UNSIZED_TABLES or ("second table" in load.marks and not per_layer):
        return few_splits
    # An encoder's tables lie apart in its file, and a mapped buffer spans what is between them.
    if splits and (per_layer or "bert" in architecture):
        return few_splits
    rows = figures.get("n_vocab")
    width = figures.get("n_embd")
    if not (rows and width):
        # The output layer is as large as the table, and it is on the GPU.
        possible = system_mib <= min(gpu_mib, _LARGEST_TABLE_MIB)
        likely = bool(splits) or system_mib <= max(gpu_mib / 4, _SMALL_MODELS_TABLE_MIB)
        return few_splits and (per_layer or (possible and likely))
    if per_layer:
        width += figures.get("n_layer", 64) * _PER_LAYER_WIDTH
    positions = figures.get("n_ctx_train", 0) if architecture.endswith(_POSITION_TABLES) else 0
    extra = positions * width * 4

    def table_mib(bits: float) -> float:
        return (rows * width * bits / 8 + extra) / (1 << 20)

    slack = 0.011 + system_mib / 1000
    listed = {_BITS.get(kind, 8.5) for kind in load.types}
    if any(abs(table_mib(bits) - system_mib) <= slack for bits in listed or _BITS.values()):
        return True
    # Nearly every file has 32-bit norms, which say nothing of its embeddings.
    return few_splits and system_mib <= table_mib(max(listed - {32}, default=16)) + slack
