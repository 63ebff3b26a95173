"""Turn a Llama checkpoint into CTranslate2's int8 format. The stock converter would need PyTorch; its specs do not."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (importing it teaches NumPy bfloat16, the checkpoint's type)
import numpy as np
from ctranslate2 import specs
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer

_Weights = Callable[..., NDArray[np.float32]]


def convert(checkpoint: Path, target: Path) -> None:
    """Fill the empty folder `target` with all that generation needs."""
    config = json.loads((checkpoint / "config.json").read_bytes())
    spec = specs.TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        num_heads_kv=config["num_key_value_heads"],
        activation=specs.Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,  # the whole head
        rotary_interleave=False,
        rotary_base=config["rope_theta"],
    )
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    _set_vocabulary(spec, checkpoint)

    with safe_open(checkpoint / "model.safetensors", framework="numpy") as tensors:

        def weights(*names: str) -> NDArray[np.float32]:
            return np.concatenate([tensors.get_tensor(f"model.{name}.weight") for name in names]).astype(np.float32)

        _set_weights(spec.decoder, weights)

    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(checkpoint / name, target / name)


def _set_vocabulary(spec: Any, checkpoint: Path) -> None:
    vocabulary = Tokenizer.from_file(checkpoint / "tokenizer.json").compile().get_vocab()
    spec.register_vocabulary(sorted(vocabulary, key=vocabulary.__getitem__))
    settings = json.loads((checkpoint / "tokenizer_config.json").read_bytes())
    for name in ("bos_token", "eos_token", "unk_token"):
        setattr(spec.config, name, settings[name])


def _set_weights(decoder: Any, weights: _Weights) -> None:
    decoder.scale_embeddings = False
    decoder.embeddings.weight = decoder.projection.weight = weights("embed_tokens")  # tied in this model
    decoder.layer_norm.gamma = weights("norm")
    for index, layer in enumerate(decoder.layer):
        name = f"layers.{index}"
        attention, feed_forward = layer.self_attention, layer.ffn
        attention.layer_norm.gamma = weights(f"{name}.input_layernorm")
        attention.linear[0].weight = weights(*(f"{name}.self_attn.{part}_proj" for part in "qkv"))
        attention.linear[1].weight = weights(f"{name}.self_attn.o_proj")
        feed_forward.layer_norm.gamma = weights(f"{name}.post_attention_layernorm")
        feed_forward.linear_0.weight = weights(f"{name}.mlp.gate_proj")
        feed_forward.linear_0_noact.weight = weights(f"{name}.mlp.up_proj")
        feed_forward.linear_1.weight = weights(f"{name}.mlp.down_proj")
