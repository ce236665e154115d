"""Asking an OpenAI-compatible server for greedy answers."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from imagegate.verify.checks.serving.probes.replies import Reply, read_reply
from imagegate.verify.probes.web import NETWORK_ERRORS, Address, Response, send

PATHS = {"completions": "/v1/completions", "chat": "/v1/chat/completions"}
# The most that OpenAI's completions endpoint gives.
TOP_TOKENS = 5

# Text to complete, or the messages of a chat.
Prompt = str | list[dict[str, Any]]


@dataclass
class Served:
    """What a server says that it serves."""

    # None if requests name no model.
    model: str | None = None
    models: list[str] = field(default_factory=list)
    owner: str = ""
    # In tokens, where it is stated.
    context: int | None = None


def endpoint_of(prompt: Prompt) -> str:
    """Returns the endpoint that takes this prompt."""
    return "completions" if isinstance(prompt, str) else "chat"


def prompt_for(endpoint: str, text: str) -> Prompt:
    """Returns the text as that endpoint takes it."""
    return text if endpoint == "completions" else [{"role": "user", "content": text}]


@dataclass
class Client:
    """One server, and the stage's settings, as `ServingCheck.request` gives them."""

    address: Address
    settings: Mapping[str, Any]
    served: Served = field(default_factory=Served)

    def send(self, path: str, body: object = None) -> Response:
        """Returns the raw response. Raises one of `NETWORK_ERRORS` if there is none."""
        key = self.settings["api_key"]
        return send(self.address, path, body, headers={"Authorization": f"Bearer {key}"} if key else None)

    def find_model(self) -> Served:
        """Returns the stage's `model`, or else the first that the server lists, with what the list says of it."""
        model = self.settings["model"]
        try:
            listed = (
                json.loads(self.send("/v1/models").text)["data"] if self.settings["lists_its_model"] else []
            )
            names = [str(entry["id"]) for entry in listed]
            entry = listed[names.index(model) if model in names else 0]
            context = entry.get("max_model_len") or (entry.get("meta") or {}).get("n_ctx")
            return Served(
                model or names[0], names, str(entry.get("owned_by")), int(context) if context else None
            )
        # A server with one model need not list it, and says so itself if a request must name it.
        except (*NETWORK_ERRORS, ValueError, LookupError, TypeError, AttributeError):
            return Served(model)

    def ask(self, prompt: Prompt, **fields: Any) -> Reply:
        """Returns the greedy answer. `fields` are added to the request."""
        body = {
            **({"model": self.served.model} if self.served.model else {}),
            "prompt" if isinstance(prompt, str) else "messages": prompt,
            "temperature": 0,
            "max_tokens": self.settings["max_tokens"],
            **({"stream_options": {"include_usage": True}} if fields.get("stream") else {}),
            **fields,
        }
        try:
            reply = read_reply(self.send(PATHS[endpoint_of(prompt)], body), bool(fields.get("stream")))
        except NETWORK_ERRORS as error:
            return Reply(problem=f"the connection broke before the answer's end: {error!r}")
        if not reply.problem and (reply.tokens or 0) > body["max_tokens"]:
            reply.problem = f"{reply.tokens} tokens came, with `max_tokens` at {body['max_tokens']}"
        return reply

    def ask_with_logprobs(self, prompt: Prompt, **fields: Any) -> Reply:
        """Returns the greedy answer, with log-probabilities unless the server has none to give."""
        wanted = (
            {"logprobs": TOP_TOKENS}
            if isinstance(prompt, str)
            else {"logprobs": True, "top_logprobs": TOP_TOKENS}
        )
        reply = self.ask(prompt, **wanted, **self.extra("for_logprobs"), **fields)
        # A server that cannot write NaN as JSON refuses too, and must not pass for one that lacks the feature.
        lacks_them = reply.status in (400, 422, 501) and "logprob" in reply.problem.lower().replace("_", "")
        return self.ask(prompt, **fields) if lacks_them else reply

    def ask_at_once(self, prompts: Sequence[Prompt], **fields: Any) -> list[Reply]:
        """Returns the answers with log-probabilities, from `concurrency` requests at a time."""
        with ThreadPoolExecutor(self.settings["concurrency"]) as pool:
            return list(pool.map(lambda prompt: self.ask_with_logprobs(prompt, **fields), prompts))

    def extra(self, purpose: str) -> dict[str, Any]:
        """Returns the fields beyond OpenAI's that this server takes for that purpose."""
        return dict(self.settings.get(purpose, {}).get(self.served.owner, {}))
