"""A real small chat model, from Hugging Face, in the file format that llama.cpp reads."""

import json
from pathlib import Path

import gguf
from filelock import FileLock
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from imagegate.host import storage

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def gguf_file():
    """The path of the model, which is made once on a machine.

    Its weights are float32, since conda-forge's build of llama.cpp is four times slower with float16.
    """
    path = storage.cache_dir() / "test-models" / "smollm2" / "model.gguf"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path.parent}.lock"):
        if not path.exists():
            source = snapshot_download(NAME, allow_patterns=["*.json", "model.safetensors"])
            _convert(Path(source), path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
    return path


def _convert(source, path):
    config = json.loads((source / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)

    tokenizer = json.loads((source / "tokenizer.json").read_text())
    vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in range(len(vocabulary))]
    )
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(source / "model.safetensors").items():
        weights = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            # transformers rotates the two halves of a head against each other, and llama.cpp rotates neighbours.
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
