"""Settings that the model or the devices cannot run with."""

from llamalift.proof.known_errors.known_error import KnownError

ERRORS = (
    KnownError(
        r"(?i)V cache (quantization |was requested, but this )?requires flash.att",
        "A quantised V cache needs flash attention, which is off or which this GPU or model lacks.",
        "Set flash_attention: auto (-fa auto). If it is that already, set kv_type: f16 (-ctv f16).",
    ),
    KnownError(
        r"cache type (?P<type>\w+) with block size \d+ does not divide",
        "The model's attention heads are of a size that a {} cache cannot hold.",
        "Set kv_type: f16 (-ctk f16 -ctv f16).",
    ),
    KnownError(
        r"does not support different K \(",
        "This model needs one type for both halves of its cache.",
        "Give -ctk and -ctv the same type, as kv_type does.",
    ),
    KnownError(
        r"FP8 cache (is not supported|scale)|KV cache scales for layer",
        "This model cannot use an FP8 cache.",
        "Set kv_type (-ctk and -ctv) to q8_0 or f16.",
    ),
    KnownError(
        r"SPLIT_MODE_TENSOR requires flash_attn",
        "Splitting by tensor needs flash attention.",
        "Pass -fa on, or use --split-mode layer.",
    ),
    KnownError(
        r"SPLIT_MODE_TENSOR (not implemented|needs)|does not support split buffers|"
        r"MoE cache does not support tensor",
        "This model or these devices cannot be split by row or by tensor.",
        "Use --split-mode layer (split: layer).",
    ),
    KnownError(
        r"invalid value for main_gpu",
        "--main-gpu names a GPU that the engine does not see.",
        "Count from 0 among those that --list-devices shows, or remove the flag.",
    ),
    KnownError(
        r"n_seq_max must be <= (?P<most>\d+)",
        "There are more slots than the {} that the engine allows.",
        "Lower parallel (-np).",
    ),
    KnownError(
        r"n_ctx_seq == 0|n_ctx_train cannot both be zero",
        "The context comes to no tokens for a request.",
        "Set context (-c) to at least 256 for each slot.",
    ),
    KnownError(
        r"n_batch and n_ubatch cannot both be zero",
        "The batch is set to no tokens.",
        "Remove -b and -ub.",
    ),
    KnownError(
        r"n_ubatch >= n_tokens|n_tokens_all <= cparams.n_batch",
        "An input was longer than the batch, and this model must take it in one piece.",
        "Raise -b and -ub to the longest input, or to the tokens of an image.",
    ),
    KnownError(
        r"MoE cache (requires|is too small)",
        "The cache of experts needs a GPU, a mixture of experts, and room for one token's experts.",
        "Raise --moe-cache-mib, or remove it.",
    ),
    KnownError(
        r"reranking will not work|rerank prompt\. Reranking will not",
        "The model lacks the tokens that a reranker needs.",
        "Use a reranker's file, or remove --reranking.",
    ),
    KnownError(
        r"failed to initialize (?P<device>[A-Z]\w*\d) backend",
        "The engine sees {}, and cannot start work on it.",
        "End the other programs that use the GPU, or reboot the host.",
    ),
)
