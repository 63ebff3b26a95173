"""llama.cpp's real server, from PATH, with a very small chat model."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx2
from platformdirs import user_cache_path

from cluster_servers import Process, free_ports, listens
from needs import needs

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 256


class LlamaServer(Process):
    def __init__(self, folder):
        needs("llama.cpp", None if shutil.which("llama-server") else "put llama-server and llama-quantize on PATH")
        (self.port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}"
        options = ["--host", "127.0.0.1", "--port", self.port, "--ctx-size", CONTEXT, "--parallel", 1, "--threads", 1]
        super().__init__(["llama-server", "--model", _model_file(), *options], folder / "llama.log")

    def is_ready(self):
        return listens(self.port) and httpx2.get(f"{self.url}/health", trust_env=False).is_success


def _model_file():
    """The model as 8-bit GGUF, which is converted once and kept."""
    kept = user_cache_path("convo-tests", ensure_exists=True) / f"{MODEL.rpartition('/')[2]}-Q8_0.gguf"
    if not kept.exists():
        with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
            whole, small = Path(scratch, "whole.gguf"), Path(scratch, "small.gguf")
            _write_gguf(MODEL, whole)
            subprocess.run(["llama-quantize", whole, small, "Q8_0"], check=True, capture_output=True)
            small.replace(kept)
    return kept


def _write_gguf(repo, out):
    import gguf
    import ml_dtypes  # noqa: F401 - it teaches NumPy bfloat16
    import numpy
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(repo, f"{name}.json")).read_text())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads, groups = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(groups)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {each["content"] for each in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in vocabulary]
    )
    writer.add_token_merges(
        [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(hf_hub_download(repo, "model.safetensors"), "numpy") as weights:
        for name in weights.keys():  # noqa: SIM118 - it cannot be iterated
            tensor = weights.get_tensor(name)
            if count := {"q_proj": heads, "k_proj": groups}.get(name.split(".")[-2]):  # rotary halves become pairs
                tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            writer.add_tensor(
                names.get_name(name, (".weight",)), tensor.astype(numpy.float16 if tensor.ndim == 2 else numpy.float32)
            )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
