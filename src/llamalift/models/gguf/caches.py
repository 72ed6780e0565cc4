"""What each layer caches, by llama.cpp's rules. Each list has a number for each layer."""

from array import array

from llamalift.models.gguf import layouts
from llamalift.models.gguf.layers import Layers

_INDEX_LENGTH = "attention.indexer.key_length"
_INDEX_TYPES = "attention.indexer.types"
_RATIOS = "attention.compress_ratios"
# GLM 5.2, which is told from 5 by this context, has an indexer on only some layers.
_GLM_SPARSE_INDEX_CONTEXT = 1 << 20
# In DeepSeek V4, the layers of this ratio have an indexer, and their blocks of tokens overlap.
_INDEXED_RATIO = 4


def cache_columns(layers: Layers) -> dict[str, list[int]]:
    """Return the fields of a shape that describe its caches."""
    if not layers.known:
        return _upper_bound(layers)
    if _has_no_cache(layers):
        return {}
    windows = _windows(layers)
    attending = _attending(layers)
    rows = _rows(layers, windows)
    end = layers.count if layers.architecture in layouts.CACHES_IDLE_LAYERS else layers.run
    indexes = _index_values(layers, windows)
    own_rows = [row if owns else 0 for row, owns in zip(rows, _owning(layers), strict=True)]
    columns = {
        "windows": windows,
        "kv_values": [
            own_rows[n] + indexes[n] if attends and n < end else 0
            for n, attends in enumerate(attending)
        ],
        "state_values": _state_values(layers, attending),
        "draft_values": [
            _draft_row(layers, rows[n]) if n >= layers.run else 0 for n in range(layers.count)
        ],
    }
    if layers.architecture in layouts.COMPRESSED:
        columns |= _compressed(layers)
    return columns


def score_fields(layers: Layers) -> dict[str, int]:
    """Return the fields of a shape that bound the tables of scores in its compute buffer."""
    architecture, heads = layers.architecture, max(layers.heads)
    for_slot = layouts.SLOT_SCORE_BYTES.get(architecture, 0)
    if not layers.known and layers.number(_INDEX_LENGTH):
        for_slot = max(layouts.SLOT_SCORE_BYTES.values())
    scores = {
        # llama.cpp turns flash attention off for Grok, and Inkling adds a bias to each score.
        "grok": 4 * (heads + 1),
        "inkling2": 8 * (heads + 1),
        "inkling2_loop": 8 * (heads + 1),
        "minimax-m3": 8 * layers.number("attention.indexer.head_count") + 1,
    }
    return {"score_bytes": scores.get(architecture, 0), "slot_score_bytes": for_slot}


def _upper_bound(layers: Layers) -> dict[str, list[int]]:
    """Return a full cache, an index and a state on each layer, for each round of a loop."""
    rounds = max(1, layers.number("num_loops"), layers.number("loop.count"))
    full, sliding = _rows(layers, [0] * layers.count), _rows(layers, [1] * layers.count)
    index = 4 * layers.number(_INDEX_LENGTH)
    return {
        "kv_values": [rounds * (max(pair) + index) for pair in zip(full, sliding, strict=True)],
        "state_values": [rounds * layers.state()] * layers.count,
    }


def _has_no_cache(layers: Layers) -> bool:
    causal = layers.keys.get("attention.causal", True)
    if layers.architecture == "lfm3":
        return not causal
    if layers.architecture == "lfm2":
        return not causal and layers.number("decision.block_count") > 0
    return layers.architecture in layouts.NO_CACHE


def _windows(layers: Layers) -> list[int]:
    """Return how many tokens each layer sees, with 0 for all of them."""
    architecture = layers.architecture
    rule = layouts.SLIDING.get(architecture)
    if not rule or (architecture == "exaone4" and layers.run != 64):
        return [0] * layers.count
    window = layers.number("attention.sliding_window", rule.window or 0)
    if window and architecture in layouts.FIXED_WINDOW:
        window = rule.window or 4096
    if architecture in layouts.COMPRESSED or architecture == "lfm2":
        return [window] * layers.count
    if architecture == "dflash" and layers.number("attention.q_lora_rank"):
        # A head with latent attention also holds the token that its block starts from.
        return [window + 1] * layers.count
    key = "attention.sliding_window_pattern"
    if isinstance(layers.keys.get(key), array):
        return [window if slides else 0 for slides in layers.each(key)]
    period = layers.number(key, rule.period)
    full = 0 if rule.full_first else period - 1
    return [
        0 if n >= layers.run or (period and n % period == full) else window
        for n in range(layers.count)
    ]


def _rows(layers: Layers, windows: list[int]) -> list[int]:
    """Return the keys and values of one token, for a layer that attends."""
    full, values = layers.key, layers.value
    sliding = layers.number("attention.key_length_swa", layers.key)
    if not _caches_keys_only(layers):
        full += values
        sliding += layers.number("attention.value_length_swa", values)
    pairs = zip(layers.kv_heads, windows, strict=True)
    return [heads * (sliding if window else full) for heads, window in pairs]


def _caches_keys_only(layers: Layers) -> bool:
    """Return whether the attention is latent, and so reads its values out of its keys."""
    latent = layers.number("attention.key_length_mla") > 0
    return latent or layers.architecture in layouts.COMPRESSED


def _attending(layers: Layers) -> list[bool]:
    """Return which layers attend to earlier tokens."""
    architecture, numbers = layers.architecture, range(layers.count)
    if architecture in layouts.RECURRENT:
        return [False] * layers.count
    if default := layouts.ATTENTION_INTERVAL.get(architecture):
        if "attention.recurrent_layers" in layers.keys:
            return [not each for each in layers.each("attention.recurrent_layers")]
        interval = layers.number("full_attention_interval", default)
        return [(n + 1) % interval == 0 for n in numbers]
    if architecture.startswith("nemotron_h"):
        pairs = zip(layers.kv_heads, layers.each("feed_forward_length"), strict=True)
        return [bool(heads) and not inner for heads, inner in pairs]
    return [bool(heads) for heads in layers.kv_heads]


def _owning(layers: Layers) -> list[bool]:
    """Return which layers have keys and values of their own. Others read an earlier layer's."""
    architecture, numbers = layers.architecture, range(layers.count)
    if architecture == "gemma3n":
        return [n < 20 for n in numbers]
    if architecture == "gemma4":
        return [n < layers.run - layers.number("attention.shared_kv_layers") for n in numbers]
    if architecture == "mistral-large4" and "attention.kv_source_map" in layers.keys:
        return [n == source for n, source in enumerate(layers.each("attention.kv_source_map"))]
    return [True] * layers.count


def _index_values(layers: Layers, windows: list[int]) -> list[int]:
    """Return what a layer's indexer caches for one token."""
    architecture = layers.architecture
    dense = architecture == "hy_v4" and not layers.number("attention.indexer.top_k")
    if architecture not in layouts.INDEXED or dense:
        return [0] * layers.count
    pairs = zip(_indexing(layers), windows, strict=True)
    return [_index_row(layers) if indexes and not window else 0 for indexes, window in pairs]


def _index_row(layers: Layers) -> int:
    length = layers.number(_INDEX_LENGTH)
    if rows := layouts.POOLED_INDEX_ROWS.get(layers.architecture):
        pools = layers.number("attention.indexer.kpool") or any(layers.each(_RATIOS))
        return length * rows if pools else length
    # The indexer's cache is built like the main one, with values that it never reads.
    return length if _caches_keys_only(layers) else length + layers.value


def _indexing(layers: Layers) -> list[bool]:
    """Return which layers have an indexer. The others use the choice of an earlier one."""
    architecture, numbers = layers.architecture, range(layers.count)
    if _INDEX_TYPES in layers.keys and architecture not in ("deepseek32", "qwen4exp"):
        return [bool(each) for each in layers.each(_INDEX_TYPES)]
    if architecture == "minimax-m3":
        return [n >= layers.number("leading_dense_block_count") for n in numbers]
    if architecture == "glm-dsa" and layers.number("context_length") >= _GLM_SPARSE_INDEX_CONTEXT:
        return [n < 2 or n % 4 == 2 for n in numbers]
    return [True] * layers.count


def _draft_row(layers: Layers, row: int) -> int:
    """Return what a prediction layer caches for one token, in the context that drafts."""
    if layers.architecture in layouts.COMPRESSED:
        return row + layers.kv_heads[-1] * layers.value
    if layers.architecture in layouts.POOLED_INDEX_ROWS:
        return row + _index_row(layers)
    return row


def _state_values(layers: Layers, attending: list[bool]) -> list[int]:
    """Return the values of each layer's recurrent state."""
    architecture, state = layers.architecture, layers.state()
    if architecture in layouts.STATE_BESIDE_CACHE:
        return [state] * layers.count
    recurrent = [not attends and n < layers.run for n, attends in enumerate(attending)]
    if architecture.startswith("nemotron_h"):
        inner = layers.each("feed_forward_length")
        recurrent = [each and not size for each, size in zip(recurrent, inner, strict=True)]
    values = [state if each else 0 for each in recurrent]
    if architecture == "qwen4exp":
        # The layer that looks up n-grams convolves them too.
        past = (layers.number("ple.conv_kernel", 1) - 1) * layers.number("ple.ngram_size")
        for n in set(layers.listed("ple.layers")) & set(range(layers.count)):
            values[n] += past * layers.number("hyper_connection.count") * layers.width
    return values


def _compressed(layers: Layers) -> dict[str, list[int]]:
    """Return the compressed caches of DeepSeek V4 and V4.1.

    A layer that compresses keeps the tokens of its unfinished block.
    """
    ratios = [ratio if n < layers.run else 0 for n, ratio in enumerate(layers.each(_RATIOS))]
    sources = layers.listed("attention.kv_source_layers")
    indexed = layers.key + layers.number(_INDEX_LENGTH)
    rows, states = [], []
    for n, ratio in enumerate(ratios):
        if layers.architecture == "deepseek41":
            row, pending = (indexed, ratio * layers.key) if n in sources else (0, 0)
        elif ratio == _INDEXED_RATIO:
            row, pending = indexed, 2 * ratio * 2 * indexed
        else:
            row, pending = layers.key, ratio * layers.key
        rows.append(row if ratio else 0)
        # Each pending value has a score beside it.
        states.append(2 * pending)
    return {"compress_ratios": ratios, "compressed_values": rows, "state_values": states}
