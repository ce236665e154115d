"""Write a tiny random Qwen3-Next, with Gated DeltaNet layers and experts, for the stages that start vLLM."""

import argparse
import string
from pathlib import Path

import tokenizers
import torch
import transformers

# A token is one printable character, so any answer is valid text.
CHARACTERS = string.ascii_letters + string.digits + string.punctuation + " \n"
END = "<|end|>"
CHAT = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def write_tokenizer(folder: Path) -> None:
    vocabulary = {token: index for index, token in enumerate([*CHARACTERS, END])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="?"))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=END, chat_template=CHAT
    )
    wrapped.save_pretrained(folder)


def write_model(folder: Path) -> None:
    config = transformers.Qwen3NextConfig(
        vocab_size=len(CHARACTERS) + 1,
        eos_token_id=len(CHARACTERS),
        max_position_embeddings=16384,
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=4,
        layer_types=[*3 * ["linear_attention"], "full_attention"],
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=64,
        # The heads have their real size, so that the kernels run the code that a real model would.
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=128,
        linear_value_head_dim=128,
        num_experts=16,
        num_experts_per_tok=8,
        moe_intermediate_size=64,
        shared_expert_intermediate_size=64,
    )
    model = transformers.Qwen3NextForCausalLM(config)
    # With transformers' own small weights and quick decays, a wrong kernel would hardly move the logits.
    generator = torch.Generator().manual_seed(0)
    for name, weight in sorted(model.named_parameters()):
        if name.endswith("A_log"):
            weight.data = torch.tensor([0.01, 0.05, 0.2, 2.0]).log()
        elif weight.dim() > 1:
            weight.data = torch.randn(weight.shape, generator=generator) / weight.shape[-1] ** 0.5
    # The end is never the likeliest token, so no answer is empty.
    model.lm_head.weight.data[-1] = 0
    model.bfloat16().save_pretrained(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    target = parser.parse_args().folder
    write_tokenizer(target)
    write_model(target)
    # safetensors writes for the owner alone, and the image may run as any user.
    for file in target.iterdir():
        file.chmod(0o644)
