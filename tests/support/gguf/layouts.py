"""Keys for a model of each memory layout: true widths, with few layers and few experts."""

import numpy as np


def _keys(**keys):
    return {key.replace("__", "."): value for key, value in keys.items()}


_DENSE = _keys(
    block_count=8,
    context_length=262144,
    embedding_length=2048,
    feed_forward_length=2048,
    vocab_size=32000,
    attention__head_count=16,
    attention__head_count_kv=2,
    attention__key_length=128,
    attention__value_length=128,
    attention__layer_norm_rms_epsilon=1e-6,
    attention__layer_norm_epsilon=1e-6,
)
_EXPERTS = _DENSE | _keys(
    expert_count=4,
    expert_used_count=2,
    expert_shared_count=1,
    expert_feed_forward_length=512,
    expert_shared_feed_forward_length=512,
    expert_gating_func=2,
    expert_weights_scale=1.0,
    expert_weights_norm=True,
    leading_dense_block_count=1,
)
_INDEXER = _keys(
    attention__indexer__head_count=32,
    attention__indexer__key_length=128,
    attention__indexer__top_k=2048,
)
_SPARSE = (
    _EXPERTS
    | _INDEXER
    | _keys(
        attention__head_count=64,
        attention__head_count_kv=1,
        attention__key_length=576,
        attention__value_length=512,
        attention__key_length_mla=192,
        attention__value_length_mla=128,
        attention__q_lora_rank=1024,
        attention__kv_lora_rank=512,
        rope__dimension_count=64,
    )
)
_STREAMS = _keys(
    hyper_connection__count=4,
    hyper_connection__sinkhorn_iterations=20,
    hyper_connection__epsilon=1e-6,
)
_SOME_INDEXERS = _keys(attention__indexer__types=[1, 1, 0, 0] * 2)
_DELTA = _keys(attention__head_count_kv=[0, 0, 0, 1] * 2, kda__head_dim=128, ssm__conv_kernel=4)
_SITU = _keys(attn_res__block_size=2, activation__situ_beta=4.0, activation__situ_linear_beta=25.0)
_SLIDING = _keys(
    attention__sliding_window=512, attention__sliding_window_pattern=[True, True, True, False] * 2
)
_LINEAR = _keys(
    full_attention_interval=4,
    rope__dimension_count=64,
    rope__dimension_sections=[11, 11, 10, 0],
    ssm__conv_kernel=4,
    ssm__state_size=128,
    ssm__group_count=16,
    ssm__time_step_rank=32,
    ssm__inner_size=4096,
)
_COMPRESSED = (
    _EXPERTS
    | _INDEXER
    | _STREAMS
    | _keys(
        attention__head_count=64,
        attention__head_count_kv=1,
        attention__key_length=512,
        attention__value_length=512,
        attention__q_lora_rank=1024,
        attention__sliding_window=128,
        attention__output_group_count=8,
        attention__output_lora_rank=256,
        attention__compress_ratios=[0, 0, 4, 128, 4, 128, 4, 128, 0],
        attention__compress_rope_freq_base=160000.0,
        attention__indexer__top_k=512,
        rope__dimension_count=64,
        hash_layer_count=0,
        swiglu_clamp_exp=10.0,
        expert_gating_func=4,
    )
)
_CONVOLVED = (
    _EXPERTS
    | _SLIDING
    | _SITU
    | _keys(
        shortconv__l_cache=4,
        attention__relative_length=16,
        attention__relative_extent=1024,
        attention__qk_clip=0.25,
        attention__relative_clip=0.1,
        attention__log_scale_floor=4,
        attention__log_scale_alpha=0.1,
        vocab_size_unpadded=32000,
        expert_latent_length=512,
        logit_scale=1.0,
    )
)

LAYOUTS = {
    "deepseek32": _SPARSE,
    "glm-dsa": _SPARSE | _keys(context_length=1048576),
    "hy_v4": _SPARSE | _STREAMS | _SOME_INDEXERS | _keys(hyper_connection__magnitude=2.0),
    "mistral-large4": _SPARSE
    | _SOME_INDEXERS
    | _keys(attention__kv_source_map=[0, 1, 1, 1, 4, 5, 5, 5], attention__rope_pattern=[1] * 8),
    "dots3note": _SPARSE
    | _SLIDING
    | _keys(
        attention__indexer__types=[0, 0, 0, 1] * 2,
        attention__kv_lora_rank_swa=1024,
        attention__key_length_swa=1088,
        attention__value_length_swa=1024,
        attention__key_length_mla_swa=192,
        attention__value_length_mla_swa=128,
        rope__freq_base_swa=10000.0,
    ),
    "minimax-m3": _EXPERTS
    | _INDEXER
    | _keys(
        attention__indexer__head_count=2,
        attention__indexer__top_k=16,
        attention__indexer__block_size=128,
        attention__indexer__local_blocks=1,
        rope__dimension_count=64,
    ),
    "kimi-k31": _SPARSE | _DELTA | _SITU | _keys(expert_latent_length=512),
    "glm5-next": _SPARSE
    | _DELTA
    | _STREAMS
    | _keys(attention__key_length=512, rope__dimension_count=0, attention__indexer__kpool=4),
    "qwen4exp": _EXPERTS
    | _INDEXER
    | _LINEAR
    | _keys(
        hyper_connection__count=4,
        hyper_connection__low_rank=320,
        attention__indexer__head_count=4,
        attention__compress_ratios=[0, 0, 0, 4] * 2,
        embedding_length_per_layer_input=512,
        ple__layers=[1],
        ple__ngram_size=3,
        ple__heads_per_ngram=2,
        ple__conv_kernel=4,
        ple__eos_token_id=0,
        ple__layer_multipliers=np.uint64([1, 3, 5]),
        ple__head_offsets=np.uint64([0, 9000, 18000, 27000]),
        ple__head_vocab_sizes=np.uint64([9000] * 4),
    ),
    "deepseek4": _COMPRESSED,
    "deepseek41": _COMPRESSED
    | _keys(
        attention__compress_ratios=[0, 0, 2, 2, 2, 2, 1, 1],
        attention__kv_source_layers=[2, 6],
        attention__indexer__source_layers=[2, 6],
    ),
    "inkling2": _CONVOLVED,
    "inkling2_loop": _CONVOLVED
    | _keys(loop__start=2, loop__end=6, loop__count=3, loop__gate_rank=8),
    "zaya1": _EXPERTS | _keys(expert_used_count=1, ssm__conv_kernel=2, router_hidden_size=256),
    "lfm3": _DENSE
    | _SLIDING
    | _keys(
        attention__head_count_kv=[0, 0, 2, 2] * 2, shortconv__l_cache=3, rope__freq_base_swa=1e4
    ),
    "nanbeige": _DENSE | _keys(num_loops=2),
    "graniteswitch": _DENSE
    | _keys(
        logit_scale=1.0,
        adapters__count=1,
        adapters__lora_rank=8,
        adapters__token_ids_activate=[1],
        adapters__token_ids_substitute=[2],
    ),
    "grok": _EXPERTS,
    "moshi": _DENSE | _keys(attention__sliding_window=3000),
}


def with_head(architecture):
    """The keys of a model of that layout, with a prediction layer after its others."""
    keys = LAYOUTS.get(architecture) or _EXPERTS | _LINEAR
    longer = {
        key: [*value, value[-1]]
        for key, value in keys.items()
        if isinstance(value, list) and len(value) == 8 and "types" not in key
    }
    return keys | longer | _keys(block_count=9, nextn_predict_layers=1)
