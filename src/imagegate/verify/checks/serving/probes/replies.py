"""From a response of the completions or the chat endpoint, plain or streamed, to what the server said. Pure."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

from imagegate.verify.probes.web import Response, events, reported_error

# What vLLM writes for minus infinity. llama.cpp writes the lowest float.
_IMPOSSIBLE = -9999.0
_TEXT_FIELDS = (("reasoning_content", "reasoning"), ("content",))
# How a token is named where the server tells its number.
BY_ID = "token_id:"


@dataclass
class Position:
    """A generated token, and the log-probabilities of the likeliest ones in its place, itself included."""

    token: str
    top: dict[str, float]


@dataclass
class Reply:
    """One answer, or with `problem`, why there is none."""

    status: int = 0
    problem: str = ""
    # The reasoning, and then the content.
    text: str = ""
    content: str = ""
    finish: str = ""
    positions: list[Position] = field(default_factory=list)
    prompt_tokens: int | None = None
    tokens: int | None = None
    # The name and the arguments of each.
    tool_calls: list[list[str]] = field(default_factory=list)
    # Of a stream: the seconds after which each piece of text came, and whether `[DONE]` ended it.
    arrivals: list[float] = field(default_factory=list)
    done: bool = False
    seconds: float = 0.0


class _Flaw(Exception):
    pass


def read_reply(response: Response, streamed: bool) -> Reply:
    """Returns what the response says, with a stream reassembled. It never raises."""
    reply = Reply(response.status, seconds=response.pieces[-1][0] if response.pieces else 0.0)
    try:
        if response.status != 200:
            raise _Flaw(f"status {response.status}: {response.text[:300]!r}")
        if streamed and response.is_stream:
            _add_stream(reply, response)
        else:
            _add(reply, json.loads(response.text))
            if streamed:
                raise _Flaw("a stream was asked for, and the answer is no `text/event-stream`")
        if not reply.finish:
            raise _Flaw(f"it ends with no `finish_reason`, after {reply.text[-60:]!r}")
    except _Flaw as flaw:
        reply.problem = str(flaw)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        reply.problem = f"not an answer of the OpenAI API: {response.text[:300]!r}"
    return reply


def _add_stream(reply: Reply, response: Response) -> None:
    for event in events(response.pieces):
        if error := event.error:
            raise _Flaw(f"an error inside a 200 stream: {error[:300]!r}")
        if reply.done:
            raise _Flaw("the stream goes on after `[DONE]`")
        if event.data.strip() == "[DONE]":
            reply.done = True
            continue
        before, had_finished = len(reply.text), bool(reply.finish)
        _add(reply, json.loads(event.data))
        if len(reply.text) > before:
            if had_finished:
                raise _Flaw("the stream goes on after its `finish_reason`")
            reply.arrivals.append(event.seconds)


def _add(reply: Reply, body: Any) -> None:
    """Adds a whole answer, or one chunk of a stream."""
    if error := reported_error(body):
        raise _Flaw(f"an error inside a 200 answer: {error[:300]!r}")
    if usage := body.get("usage"):
        reply.prompt_tokens, reply.tokens = (
            None if usage.get(key) is None else int(usage[key])
            for key in ("prompt_tokens", "completion_tokens")
        )
    for choice in body.get("choices") or ():
        message = choice.get("message") or choice.get("delta") or {"content": choice.get("text")}
        reasoning, content = (next(filter(None, map(message.get, names)), "") for names in _TEXT_FIELDS)
        reply.text += reasoning + content
        reply.content += content
        reply.finish = str(choice.get("finish_reason") or reply.finish)
        if reply.finish in ("error", "abort"):
            raise _Flaw(f"an error inside a 200 answer: its `finish_reason` is {reply.finish!r}")
        reply.positions += _positions(choice.get("logprobs") or {})
        for call in message.get("tool_calls") or ():
            _add_call(reply.tool_calls, call)


def _add_call(calls: list[list[str]], call: Any) -> None:
    index, function = call.get("index"), call.get("function") or {}
    if index is None or index >= len(calls):
        calls.append(["", ""])
        index = -1
    calls[index][0] += function.get("name") or ""
    calls[index][1] += function.get("arguments") or ""


def _positions(logprobs: Any) -> list[Position]:
    # llama.cpp answers a completion in the shape that the API has for chat.
    if "content" in logprobs:
        return [
            _position(_name(each), each["logprob"], [(_name(o), o["logprob"]) for o in others])
            for each in logprobs["content"] or ()
            for others in [each.get("top_logprobs") or ()]
        ]
    tokens = logprobs.get("tokens") or ()
    tops = logprobs.get("top_logprobs") or [None] * len(tokens)
    return [
        _position(token, value, list((top or {}).items()))
        for token, value, top in zip(tokens, logprobs.get("token_logprobs") or (), tops, strict=True)
    ]


def _name(entry: Any) -> str:
    return f"{BY_ID}{entry['id']}" if "id" in entry else str(entry["token"])


def _position(token: str, value: Any, others: list[tuple[str, Any]]) -> Position:
    # A writer that keeps to JSON spells NaN as null. Only a token that was not chosen may be impossible.
    for name, each in [(token, value), *others]:
        if each is None or math.isnan(each) or each > 1e-3 or (each <= _IMPOSSIBLE and each is value):
            raise _Flaw(
                f"the token {name!r:.60} has the log-probability {each}, which is not finite and below 0"
            )
    top = {name: float(each) for name, each in reversed(others) if each > _IMPOSSIBLE}
    return Position(str(token), {**top, str(token): float(value)})
