"""The keys and tensors of well-known models. Dimensions are in GGUF's order, rows' length first."""


def _attention(width, heads, kv_heads, head, *norms):
    return {
        **{f"{norm}.weight": (width,) for norm in ("attn_norm", *norms)},
        "attn_q.weight": (width, heads * head),
        "attn_k.weight": (width, kv_heads * head),
        "attn_v.weight": (width, kv_heads * head),
        "attn_output.weight": (heads * head, width),
    }


def _head_norms(head):
    return {"attn_q_norm.weight": (head,), "attn_k_norm.weight": (head,)}


def _feed_forward(width, inner, suffix="", *experts):
    router = {"ffn_gate_inp.weight": (width, *experts)} if experts else {}
    return router | {
        f"ffn_gate{suffix}.weight": (width, inner, *experts),
        f"ffn_up{suffix}.weight": (width, inner, *experts),
        f"ffn_down{suffix}.weight": (inner, width, *experts),
    }


def _model(architecture, blocks, width, heads, kv_heads, head, inner, context, vocabulary, **more):
    keys = {
        "block_count": len(blocks),
        "context_length": context,
        "embedding_length": width,
        "feed_forward_length": inner,
        "vocab_size": vocabulary,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": 1e-5,
        **{key.replace("__", "."): value for key, value in more.items()},
    }
    tensors = {"token_embd.weight": (width, vocabulary), "output_norm.weight": (width,)}
    if architecture not in ("gemma3", "gemma4", "lfm2"):
        tensors["output.weight"] = (width, vocabulary)
    for number, block in enumerate(blocks):
        tensors |= {f"blk.{number}.{name}": shape for name, shape in block.items()}
    return architecture, {f"{architecture}.{key}": value for key, value in keys.items()}, tensors


def _dense(architecture, layers, width, heads, kv_heads, head, inner, *rest, **more):
    norms = ["post_attention_norm", "post_ffw_norm"] if architecture == "gemma3" else []
    block = _attention(width, heads, kv_heads, head, "ffn_norm", *norms)
    block |= _feed_forward(width, inner)
    if architecture in ("qwen3", "gemma3"):
        block |= _head_norms(head)
    if architecture == "phi3":
        block["ffn_up.weight"] = (width, 2 * block.pop("ffn_gate.weight")[1])
    sizes = (width, heads, kv_heads, head, inner, *rest)
    return _model(architecture, [block] * layers, *sizes, **more)


def _gpt_oss(layers, experts):
    block = _attention(2880, 64, 8, 64, "post_attention_norm")
    block |= _feed_forward(2880, 2880, "_exps", experts)
    block |= {name.replace("weight", "bias"): s[1:] for name, s in block.items() if len(s) > 1}
    block["attn_sinks.weight"] = (64,)
    more = {"expert_count": experts, "expert_used_count": 4, "expert_feed_forward_length": 2880}
    sizes = (2880, 64, 8, 64, 2880, 131072, 201088)
    return _model("gpt-oss", [block] * layers, *sizes, attention__sliding_window=128, **more)


def _qwen35(predicting=0):
    common = {"post_attention_norm.weight": (3072,), "ffn_gate_inp_shexp.weight": (3072,)}
    common |= _feed_forward(3072, 1024, "_exps", 256) | _feed_forward(3072, 1024, "_shexp")
    full = common | _attention(3072, 32, 2, 256) | _head_norms(256)
    full["attn_q.weight"] = (3072, 2 * 32 * 256)
    linear = common | {
        "attn_norm.weight": (3072,),
        "attn_qkv.weight": (3072, 12288),
        "attn_gate.weight": (3072, 8192),
        "ssm_conv1d.weight": (4, 12288),
        "ssm_dt.bias": (64,),
        "ssm_a": (64,),
        "ssm_beta.weight": (3072, 64),
        "ssm_alpha.weight": (3072, 64),
        "ssm_norm.weight": (128,),
        "ssm_out.weight": (8192, 3072),
    }
    extra = full | {f"nextn.{name}.weight": (3072,) for name in ("enorm", "hnorm")}
    extra["nextn.eh_proj.weight"] = (2 * 3072, 3072)
    return _model(
        "qwen35moe",
        [linear, linear, linear, full] * 12 + [extra] * predicting,
        *(3072, 32, 2, 256, 0, 262144, 248320),
        nextn_predict_layers=predicting,
        expert_count=256,
        expert_used_count=8,
        expert_feed_forward_length=1024,
        expert_shared_feed_forward_length=1024,
        full_attention_interval=4,
        rope__dimension_count=64,
        rope__dimension_sections=[11, 11, 10, 0],
        ssm__conv_kernel=4,
        ssm__state_size=128,
        ssm__group_count=16,
        ssm__time_step_rank=64,
        ssm__inner_size=8192,
    )


def _deepseek():
    attention = {
        "attn_norm.weight": (7168,),
        "ffn_norm.weight": (7168,),
        "attn_q_a_norm.weight": (1536,),
        "attn_kv_a_norm.weight": (512,),
        "attn_q_a.weight": (7168, 1536),
        "attn_q_b.weight": (1536, 128 * 192),
        "attn_kv_a_mqa.weight": (7168, 576),
        "attn_k_b.weight": (128, 512, 128),
        "attn_v_b.weight": (512, 128, 128),
        "attn_output.weight": (128 * 128, 7168),
    }
    experts = _feed_forward(7168, 2048, "_exps", 256) | _feed_forward(7168, 2048, "_shexp")
    return _model(
        "deepseek2",
        [attention | _feed_forward(7168, 18432)] * 3 + [attention | experts] * 58,
        *(7168, 128, 1, 576, 18432, 163840, 129280),
        attention__value_length=512,
        attention__key_length_mla=192,
        attention__value_length_mla=128,
        attention__q_lora_rank=1536,
        attention__kv_lora_rank=512,
        rope__dimension_count=64,
        leading_dense_block_count=3,
        expert_count=256,
        expert_used_count=8,
        expert_shared_count=1,
        expert_feed_forward_length=2048,
    )


def _gemma4():
    """Sliding layers have smaller heads, and the last 18 read the caches of earlier ones."""

    def block(head):
        norms = ("ffn_norm", "post_attention_norm", "post_ffw_norm")
        return _attention(2560, 8, 2, head, *norms) | _head_norms(head) | _feed_forward(2560, 10240)

    model = _model(
        "gemma4",
        ([block(256)] * 5 + [block(512)]) * 7,
        *(2560, 8, 2, 512, 10240, 131072, 262144),
        attention__key_length_swa=256,
        attention__value_length_swa=256,
        attention__sliding_window=512,
        attention__sliding_window_pattern=([True] * 5 + [False]) * 7,
        attention__shared_kv_layers=18,
        embedding_length_per_layer_input=0,
    )
    model[2]["rope_freqs.weight"] = (256,)
    return model


def _lfm2():
    common = {"attn_norm.weight": (2048,), "ffn_norm.weight": (2048,)} | _feed_forward(2048, 8192)
    full = common | _attention(2048, 32, 8, 64) | _head_norms(64)
    short = common | {
        "shortconv.conv.weight": (3, 2048),
        "shortconv.in_proj.weight": (2048, 3 * 2048),
        "shortconv.out_proj.weight": (2048, 2048),
    }
    kv_heads = [8 * (n in (2, 5, 8, 10, 12, 14)) for n in range(16)]
    blocks = [full if heads else short for heads in kv_heads]
    model = _model(
        "lfm2", blocks, 2048, 32, kv_heads, 64, 8192, 128000, 65536, shortconv__l_cache=3
    )
    model[2]["token_embd_norm.weight"] = model[2].pop("output_norm.weight")
    return model


def _mamba():
    block = {
        "attn_norm.weight": (4096,),
        "ssm_in.weight": (4096, 2 * 8192 + 2 * 8 * 128 + 128),
        "ssm_conv1d.weight": (4, 8192 + 2 * 8 * 128),
        "ssm_conv1d.bias": (8192 + 2 * 8 * 128,),
        "ssm_dt.bias": (128,),
        "ssm_a": (1, 128),
        "ssm_d": (1, 128),
        "ssm_norm.weight": (1024, 8),
        "ssm_out.weight": (8192, 4096),
    }
    ssm = {"conv_kernel": 4, "inner_size": 8192, "state_size": 128}
    ssm |= {"time_step_rank": 128, "group_count": 8}
    more = {f"ssm.{key}": value for key, value in ssm.items()}
    return _model("mamba2", [block] * 64, 4096, 0, 0, 0, 0, 1048576, 32768, **more)


MODELS = {
    "Qwen3-0.6B": _dense("qwen3", 28, 1024, 16, 8, 128, 3072, 40960, 151936),
    "Qwen3-8B": _dense("qwen3", 36, 4096, 32, 8, 128, 12288, 40960, 151936),
    "Qwen3-32B": _dense("qwen3", 64, 5120, 64, 8, 128, 25600, 40960, 151936),
    "Llama-3.3-70B": _dense("llama", 80, 8192, 64, 8, 128, 28672, 131072, 128256),
    "gpt-oss-20b": _gpt_oss(24, 32),
    "gpt-oss-120b": _gpt_oss(36, 128),
    "Qwen3.5-122B-A10B": _qwen35(),
    "Qwen3.5-122B-A10B-MTP": _qwen35(predicting=1),
    "Gemma-3-27B": _dense(
        "gemma3", 62, 5376, 32, 16, 128, 21504, 131072, 262208, attention__sliding_window=1024
    ),
    "Gemma-4": _gemma4(),
    "LFM2-1.2B": _lfm2(),
    "DeepSeek-V3": _deepseek(),
    # Both name a window that llama.cpp does not use.
    "Phi-4": _dense(
        "phi3", 40, 5120, 40, 10, 128, 17920, 16384, 100352, attention__sliding_window=2047
    ),
    "Mistral-7B": _dense(
        "llama", 32, 4096, 32, 8, 128, 14336, 32768, 32000, attention__sliding_window=4096
    ),
    "Mamba-Codestral-7B": _mamba(),
}


def projector():
    """Gemma 3's."""
    keys = {"clip.has_vision_encoder": True, "clip.projector_type": "gemma3", "clip.use_gelu": True}
    sizes = {"embedding_length": 1152, "feed_forward_length": 4304, "block_count": 27}
    sizes |= {"image_size": 896, "patch_size": 14, "projection_dim": 5376}
    sizes |= {"attention.head_count": 16, "attention.layer_norm_epsilon": 1e-6}
    sizes |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    tensors = {
        "mm.input_projection.weight": (5376, 1152),
        "mm.soft_emb_norm.weight": (1152,),
        "v.patch_embd.weight": (14, 14, 3, 1152),
        "v.position_embd.weight": (1152, 4096),
    }
    block = {f"attn_{name}": (1152, 1152) for name in ("q", "k", "v", "out")}
    block |= {"ln1": (1152,), "ln2": (1152,), "ffn_up": (1152, 4304), "ffn_down": (4304, 1152)}
    for number in range(27):
        tensors |= {f"v.blk.{number}.{name}.weight": shape for name, shape in block.items()}
    return "clip", keys | {f"clip.vision.{key}": value for key, value in sizes.items()}, tensors
