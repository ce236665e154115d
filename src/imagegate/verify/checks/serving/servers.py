"""What is known of particular servers, as data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from imagegate.verify.checks.serving.settings import Leniency


@dataclass(frozen=True)
class KnownServer:
    """A server that speaks the OpenAI API."""

    name: str
    # Searched for in the words of an entry point, joined by spaces.
    command: str
    port: int
    # Where it always departs from the API, so that no image of it could pass otherwise.
    accepts: tuple[Leniency, ...] = ()
    # Whether /v1/models names what it has loaded.
    lists_its_model: bool = True


KNOWN_SERVERS = (
    KnownServer("vLLM", r"\bvllm serve\b|\bvllm\.entrypoints\.openai\.api_server\b", 8000),
    KnownServer("SGLang", r"\bsglang serve\b|\bsglang\.launch_server\b", 30000),
    KnownServer("llama.cpp", r"\bllama-server\b", 8080),
    KnownServer("TensorRT-LLM", r"\btrtllm-serve\b", 8000),
    KnownServer(
        "transformers", r"\btransformers serve\b", 8000, ("no-done", "stop-in-text"), lists_its_model=False
    ),
)

# Fields beyond OpenAI's, by the `owned_by` of a server's models. Other servers may refuse what they do not know.
# Two tokens that read alike stay apart.
FOR_LOGPROBS = {"vllm": {"return_tokens_as_token_ids": True}}
# A prompt that is sent again is really read again.
FOR_REREADING = {"llamacpp": {"cache_prompt": False}}
# Timed answers all have one length.
FOR_TIMING = {owner: {"ignore_eos": True} for owner in ("vllm", "sglang", "llamacpp")}


def known_server(command: Sequence[str]) -> KnownServer | None:
    """Returns the server that this entry point, with its arguments, starts; or None if it is not known."""
    return next((server for server in KNOWN_SERVERS if re.search(server.command, " ".join(command))), None)
