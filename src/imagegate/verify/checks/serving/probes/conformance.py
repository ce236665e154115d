"""What any OpenAI-compatible server must do, whatever its model. Each function yields its problems."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from imagegate.verify.checks.serving.probes import texts
from imagegate.verify.checks.serving.probes.client import PATHS, Client, Prompt, endpoint_of, prompt_for
from imagegate.verify.checks.serving.probes.replies import Reply
from imagegate.verify.probes.web import NETWORK_ERRORS

# A prefix cache changes the rounding, so two greedy answers may part at a near tie. A broken stream always does.
_TRIES = 3
_FEW_TOKENS = 3
# A model may reason at length before it calls a tool or writes its JSON.
_ROOM_TO_REASON = 1024
_WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Lisbon", "Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}


def stream_problems(client: Client, endpoint: str) -> Iterator[str]:
    """A stream ends properly, and its pieces add up to the plain answer."""
    prompt = prompt_for(endpoint, texts.STREAMED[endpoint])
    plain, streamed = set(), set()
    for _ in range(_TRIES):
        whole, pieces = client.ask(prompt), client.ask(prompt, stream=True)
        if whole.problem or pieces.problem:
            yield f"{endpoint}{'' if whole.problem else ', streamed'}: {whole.problem or pieces.problem}"
            return
        if not pieces.done and "no-done" not in client.settings["accepts"]:
            yield (
                f"{endpoint}, streamed: it ends without `data: [DONE]`. If this server never sends that, "
                "give the stage `accepts: [no-done]`."
            )
            return
        plain.add((_visible(whole.text), whole.finish))
        streamed.add((_visible(pieces.text), pieces.finish))
        if plain & streamed:
            return
    if len(plain) == _TRIES:
        yield f"{endpoint}: one request got {_TRIES} different answers at temperature 0: {sorted(plain)}"
    else:
        yield f"{endpoint}: the stream adds up to {min(streamed)}, and the plain answer is {min(plain)}"


def _visible(text: str) -> str:
    """A stream holds back a character whose last bytes never come, and servers trim only whole answers."""
    return text.replace("\ufffd", "").strip()


def limit_problems(client: Client, answered: list[tuple[Prompt, Reply]]) -> Iterator[str]:
    """`max_tokens` and a stop sequence each cut short an answer that was longer without them."""
    prompt, full = max(answered, key=lambda pair: (bool(_stop_in(pair[1].text)), pair[1].finish == "length"))
    for streamed in (False, True):
        where = endpoint_of(prompt) + (", streamed" if streamed else "")
        if full.finish == "length" or (full.tokens or 0) > 2 * _FEW_TOKENS:
            cut = client.ask(prompt, max_tokens=_FEW_TOKENS, stream=streamed)
            if cut.problem:
                yield f"{where}: {cut.problem}"
            elif cut.tokens is None and len(cut.text) >= len(full.text) > 0:
                yield f"{where}: `max_tokens` at {_FEW_TOKENS} did not shorten the answer {cut.text!r:.200}"
            elif cut.finish != "length" and full.text.startswith(cut.text):
                yield f"{where}: `max_tokens` cut the answer, and `finish_reason` is {cut.finish!r}, not 'length'"
        if stop := _stop_in(full.text):
            stopped = client.ask(prompt, stop=[stop], stream=streamed)
            if problem := stopped.problem or _stop_problem(client, stop, full, stopped):
                yield f"{where}: {problem}"


def _stop_in(text: str) -> str | None:
    """Three characters that first stand after the text's start, and well before its end."""
    pieces = (text[start : start + 3] for start in range(len(text) // 4, len(text) // 2))
    return next((p for p in pieces if re.fullmatch(r"[!-~][ -~][!-~]", p) and text.index(p) > 1), None)


def _stop_problem(client: Client, stop: str, full: Reply, stopped: Reply) -> str | None:
    before = full.text.partition(stop)[0]
    if stop in stopped.text:
        if stopped.finish != "stop" or len(stopped.text) >= len(full.text):
            return f"the answer runs past the stop sequence {stop!r}: {stopped.text!r:.200}"
        if "stop-in-text" not in client.settings["accepts"]:
            return (
                f"the answer {stopped.text!r:.200} holds its stop sequence {stop!r}. If this server always "
                "leaves it in, give the stage `accepts: [stop-in-text]`."
            )
    elif _visible(stopped.text) == _visible(before) and stopped.finish != "stop":
        return f"a stop sequence ended the answer, and `finish_reason` is {stopped.finish!r}, not 'stop'"
    return None


def bad_request_problems(client: Client, endpoint: str) -> Iterator[str]:
    """A prompt of the wrong type gets a 4xx, and neither it nor broken JSON harms the server."""
    path, model = PATHS[endpoint], {"model": client.served.model} if client.served.model else {}
    body = {**model, "prompt" if endpoint == "completions" else "messages": 1.5, "max_tokens": 1}
    try:
        if not 400 <= (response := client.send(path, body)).status < 500:
            yield f"{endpoint}: the bad request {json.dumps(body)} got status {response.status}, not a 4xx"
    except NETWORK_ERRORS as error:
        yield f"{endpoint}: the bad request {json.dumps(body)} got no answer: {error!r}"
    # llama.cpp answers this with a 500, so only what follows is judged.
    with contextlib.suppress(*NETWORK_ERRORS):
        client.send(path, b'{"prompt": "')
    if problem := client.ask(prompt_for(endpoint, "Good morning,"), max_tokens=1).problem:
        yield f"{endpoint}: after a bad request, a good one fails: {problem}"


def tool_problems(client: Client) -> Iterator[str]:
    """A question that needs a tool gets a call of it, which the server has parsed."""
    prompt = prompt_for("chat", "What is the weather in Lisbon right now? Call get_weather to find out.")
    tool = {"name": "get_weather", "description": "Tells the weather in a city.", "parameters": _WEATHER}
    for streamed in (False, True):
        reply = client.ask(
            prompt,
            tools=[{"type": "function", "function": tool}],
            max_tokens=_ROOM_TO_REASON,
            stream=streamed,
        )
        where, calls = "tool call" + (", streamed" if streamed else ""), reply.tool_calls
        if reply.problem:
            yield f"{where}: {reply.problem}"
        elif not calls:
            yield f"{where}: the answer has no `tool_calls`, and says {reply.text[-200:]!r}"
        elif any(name != "get_weather" or not _names_a_city(arguments) for name, arguments in calls):
            yield f"{where}: expected get_weather with a city as JSON, got {calls!r:.200}"


def json_problems(client: Client) -> Iterator[str]:
    """An answer follows the schema of `response_format`, though the prompt does not ask for JSON."""
    wanted = {"type": "json_schema", "json_schema": {"name": "place", "strict": True, "schema": _WEATHER}}
    prompt = prompt_for("chat", "Which city is the capital of Portugal?")
    reply = client.ask(prompt, response_format=wanted, max_tokens=_ROOM_TO_REASON)
    if reply.problem or not _names_a_city(reply.content):
        yield f"JSON output: {reply.problem or f'{reply.content!r:.200} does not follow the schema'}"


def _names_a_city(text: str) -> bool:
    try:
        found: Any = json.loads(text)
    except ValueError:
        return False
    return found in ({"city": "Lisbon"}, {"city": "Oslo"})
