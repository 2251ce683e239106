"""Whisper safetensors to CTranslate2, without the torch that CTranslate2's own converter needs."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec
from tokenizers import Tokenizer

from talkover.inference.weights import Weights

TIMESTAMP_STEP_S = 0.02


def convert(source: Path, output_directory: Path) -> None:
    """Write the model in `source` into `output_directory`, quantized to int8."""
    config = json.loads((source / "config.json").read_bytes())
    weights = Weights(source)
    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )

    def fill_dense(layer: Any, *names: str) -> None:
        """Fill one layer from one or more projections, which CTranslate2 requires fused."""
        matrices = [weights[f"{name}.weight"] for name in names]
        layer.weight = np.concatenate(matrices)
        layer.bias = np.concatenate(
            [
                weights.get(f"{name}.bias", np.zeros(len(matrix), np.float32))
                for name, matrix in zip(names, matrices, strict=True)
            ]
        )

    def fill_layer_norm(layer: Any, name: str) -> None:
        layer.gamma, layer.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def fill_attention(block: Any, name: str, *groups: str) -> None:
        for layer, group in zip(block.linear, groups, strict=True):
            fill_dense(layer, *(f"{name}.{part}_proj" for part in group.split()))
        fill_layer_norm(block.layer_norm, f"{name}_layer_norm")

    for stack, side in ((spec.encoder, "model.encoder"), (spec.decoder, "model.decoder")):
        stack.position_encodings.encodings = weights[f"{side}.embed_positions.weight"]
        fill_layer_norm(stack.layer_norm, f"{side}.layer_norm")
        for index, layer in enumerate(stack.layer):
            name = f"{side}.layers.{index}"
            fill_attention(layer.self_attention, f"{name}.self_attn", "q k v", "out")
            if stack is spec.decoder:
                fill_attention(layer.attention, f"{name}.encoder_attn", "q", "k v", "out")
            fill_dense(layer.ffn.linear_0, f"{name}.fc1")
            fill_dense(layer.ffn.linear_1, f"{name}.fc2")
            fill_layer_norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
    fill_dense(spec.encoder.conv1, "model.encoder.conv1")
    fill_dense(spec.encoder.conv2, "model.encoder.conv2")
    embeddings = weights["model.decoder.embed_tokens.weight"]
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = embeddings

    generation = json.loads((source / "generation_config.json").read_bytes())
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.alignment_heads = generation.get("alignment_heads", [])
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())

    ids = Tokenizer.from_file(str(source / "tokenizer.json")).get_vocab()
    tokens = sorted(ids, key=ids.__getitem__)
    tokens += [f"<|{n * TIMESTAMP_STEP_S:.2f}|>" for n in range(len(embeddings) - len(tokens))]
    spec.register_vocabulary(tokens)

    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(output_directory))
    shutil.copyfile(source / "tokenizer.json", output_directory / "tokenizer.json")
