"""Runs llama.cpp's converter on hollow checkpoints, and writes only the headers that it makes.

It takes their folders, and runs in the converter's environment with the scripts on its path.
Each gets an out.gguf, padded with a hole. None has a tokenizer, so the vocabulary is left out.
"""

import json
import os
import sys
from pathlib import Path

import gguf
import torch
from conversion import get_model_class
from conversion.base import ModelBase, ModelType, get_model_architecture


def _convert(folder):
    config = ModelBase.load_hparams(folder, False)
    tokens = config.get("text_config", config)["vocab_size"]
    if "gemma" in config["model_type"]:
        # The script cuts Gemma's embeddings to the tokenizer's length.
        vocabulary = {"model": {"vocab": [0] * tokens}, "added_tokens": []}
        (folder / "tokenizer.json").write_text(json.dumps(vocabulary))
    kind = get_model_class(get_model_architecture(config, ModelType.TEXT))
    if kind.supports_mtp_export:
        kind.no_mtp = not folder.name.endswith("-mtp")
    out = folder / "out.gguf"
    model = kind(folder, gguf.LlamaFileType.MOSTLY_F16, out)
    model = getattr(model, "impl", model)
    writer = model.gguf_writer
    model.set_vocab = lambda: (writer.add_tokenizer_model("none"), writer.add_vocab_size(tokens))
    model.prepare_tensors()
    model.prepare_metadata(vocab_only=False)
    room = sum(tensor.nbytes + 32 for tensor in writer.tensors[0].values()) + 32
    writer.write_header_to_file(path=out)
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(out, out.stat().st_size + room)


with torch.inference_mode():
    for each in sys.argv[1:]:
        _convert(Path(each))
