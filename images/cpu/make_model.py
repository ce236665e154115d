"""Save a tiny random Qwen3.5 in the given folder, with a tokenizer in which each character is a token.

Its answers mean nothing, but they come from the image's real torch and transformers, and need no download.
"""

import string
import sys

import torch
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast, Qwen3_5ForCausalLM, Qwen3_5TextConfig

CHARACTERS = string.ascii_letters + string.digits + string.punctuation + " \n"
# Qwen's own format. With any other, `transformers serve` takes the prompt for a part of the answer.
CHAT = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def main(folder: str) -> None:
    vocabulary = {character: number for number, character in enumerate(CHARACTERS)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[], unk_token="?"))
    tokenizer.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=CHAT).save_pretrained(folder)

    config = Qwen3_5TextConfig(
        vocab_size=len(vocabulary),
        # With transformers' own small weights, each layer adds so little that the last token decides the next.
        initializer_range=0.125,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=4,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=32,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=16,
        linear_value_head_dim=16,
    )
    torch.manual_seed(0)
    Qwen3_5ForCausalLM(config).save_pretrained(folder)


if __name__ == "__main__":
    main(sys.argv[1])
