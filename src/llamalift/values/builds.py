"""What the llama.cpp builds that we have examined can load, as their own libraries list it."""

_ADDED_ARCHITECTURES = {
    7880: """
        afmoe apertus arcee arctic arwkv7 baichuan bailingmoe bailingmoe2 bert bitnet bloom
        chameleon chatglm codeshell cogvlm cohere2 command-r dbrx deci deepseek deepseek2 dots1
        dream ernie4_5 ernie4_5-moe exaone exaone-moe exaone4 falcon falcon-h1 gemma
        gemma-embedding gemma2 gemma3 gemma3n glm4 glm4moe gpt-oss gpt2 gptj gptneox granite
        granitehybrid granitemoe grok grovemoe hunyuan-dense hunyuan-moe internlm2 jais jamba
        jina-bert-v2 jina-bert-v3 lfm2 lfm2moe llada llada-moe llama llama-embed llama4
        maincoder mamba mamba2 mimo2 minicpm minicpm3 minimax-m2 mistral3 modern-bert mpt
        nemotron nemotron_h nemotron_h_moe neo-bert nomic-bert nomic-bert-moe olmo olmo2 olmoe
        openelm orion pangu-embedded phi2 phi3 phimoe plamo plamo2 plamo3 plm qwen qwen2
        qwen2moe qwen2vl qwen3 qwen3moe qwen3next qwen3vl qwen3vlmoe refact rnd1 rwkv6
        rwkv6qwen2 rwkv7 seed_oss smallthinker smollm3 stablelm starcoder starcoder2 t5
        t5encoder wavtokenizer-dec xverse
    """,
    9222: """
        deepseek2-ocr eurobert gemma4 glm-dsa hunyuan_vl jais2 kimi-linear mistral4 paddleocr
        qwen35 qwen35moe step35
    """,
    11312: """
        bailingmoe3 cohere2moe deepseek32 deepseek4 dflash dots3note eagle3 gemma4-assistant
        glm5-next granite_swa graniteswitch hrm_text hy_v3 hy_v4 kimi-k3 laguna maple mellum
        minimax-01 minimax-m3 muse-glimmer nanbeige pockettts qwen3tts qwen4exp spark2_5 talkie
    """,
}
FIRST_WITH_ARCHITECTURE = {
    name: build for build, names in _ADDED_ARCHITECTURES.items() for name in names.split()
}
BUILDS = tuple(_ADDED_ARCHITECTURES)

TENSOR_TYPES = {
    # Number: name, values in a block, bytes in a block.
    0: ("F32", 1, 4),
    1: ("F16", 1, 2),
    2: ("Q4_0", 32, 18),
    3: ("Q4_1", 32, 20),
    6: ("Q5_0", 32, 22),
    7: ("Q5_1", 32, 24),
    8: ("Q8_0", 32, 34),
    10: ("Q2_K", 256, 84),
    11: ("Q3_K", 256, 110),
    12: ("Q4_K", 256, 144),
    13: ("Q5_K", 256, 176),
    14: ("Q6_K", 256, 210),
    15: ("Q8_K", 256, 292),
    16: ("IQ2_XXS", 256, 66),
    17: ("IQ2_XS", 256, 74),
    18: ("IQ3_XXS", 256, 98),
    19: ("IQ1_S", 256, 50),
    20: ("IQ4_NL", 32, 18),
    21: ("IQ3_S", 256, 110),
    22: ("IQ2_S", 256, 82),
    23: ("IQ4_XS", 256, 136),
    24: ("I8", 1, 1),
    25: ("I16", 1, 2),
    26: ("I32", 1, 4),
    27: ("I64", 1, 8),
    28: ("F64", 1, 8),
    29: ("IQ1_M", 256, 56),
    30: ("BF16", 1, 2),
    34: ("TQ1_0", 256, 54),
    35: ("TQ2_0", 256, 66),
    39: ("MXFP4", 32, 17),
    40: ("NVFP4", 64, 36),
    41: ("Q1_0", 128, 18),
    42: ("Q2_0", 64, 18),
}
FIRST_WITH_TYPE = {name: BUILDS[0] for name, _, _ in TENSOR_TYPES.values()} | {
    "NVFP4": 9222,
    "Q1_0": 9222,
    "Q2_0": 11312,
}
