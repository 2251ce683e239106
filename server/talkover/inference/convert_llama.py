"""SmolLM2 safetensors to GGUF. Other model families are published as ready GGUF files."""

import json
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from talkover.errors import SetupError
from talkover.inference.weights import Weights

Quant = gguf.GGMLQuantizationType


def convert(source: Path, output_directory: Path) -> None:
    """Write the model in `source` into `output_directory`, quantized to Q4_0."""
    config = json.loads((source / "config.json").read_bytes())
    # A wrong pre-tokenizer or RoPE variant would load, and then generate invalid text.
    family = config.get("model_type"), config.get("vocab_size"), config.get("rope_scaling")
    if family != ("llama", 49152, None):
        raise SetupError(
            f"{source} is not a SmolLM2 model, the only family that talkover converts. "
            "Name a ready GGUF file instead: --llm local:OWNER/REPO/FILE.gguf"
        )
    writer = gguf.GGUFWriter(output_directory / "model.gguf", "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, source)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in Weights(source).items():
        if "q_proj" in name:
            tensor = _interleave_rope(tensor, config["num_attention_heads"])
        elif "k_proj" in name:
            tensor = _interleave_rope(tensor, config["num_key_value_heads"])
        # The embeddings also score the output, where four bits cost the most quality.
        quant = Quant.F32 if tensor.ndim == 1 else Quant.Q8_0 if "embed" in name else Quant.Q4_0
        gguf_name = names.get_name(name, try_suffixes=(".weight",)) or name
        writer.add_tensor(gguf_name, gguf.quantize(tensor, quant), raw_dtype=quant)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.__getitem__)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)


def _interleave_rope(tensor: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers keeps each head's rotary pairs in two halves; llama.cpp, side by side."""
    return tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
