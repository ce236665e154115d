"""The client of a serving stage. It runs in a container that shares the server's loopback, once for each task."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from imagegate.verify.checks.serving.probes import conformance, texts, timing
from imagegate.verify.checks.serving.probes.client import Client, Prompt, Served, endpoint_of, prompt_for
from imagegate.verify.checks.serving.probes.transcript import LONG, Exchange, Transcript
from imagegate.verify.probes import web

_SAMPLE_LINES = 4
# For a server that does not count tokens.
_USUAL_TOKENS_A_LINE = 22


def run(request: dict[str, Any]) -> Any:
    """Returns the result of `task`. Text in its place says why the server gave none."""
    if request["task"] == "wait":
        found = web.await_health(request["port"], request["health"], time.monotonic() + request["seconds"])
        return found if isinstance(found, str) else None
    client = Client(web.address_of(request["port"]), request)
    try:
        if request["task"] == "time":
            client.served = Served(**request["served"])
            return [asdict(timing.run_round(client, index)) for index in request["rounds"]]
        client.served = client.find_model()
        return asdict(_examine(client) if request["task"] == "examine" else _consult(client))
    except timing.Unanswered as problem:
        return str(problem)


def _examine(client: Client) -> Transcript:
    """The server under test: its answers, and every check of the protocol."""
    settings, transcript = client.settings, Transcript(client.served)
    try:
        transcript.first_request = timing.single_request(client, 1_000_000).seconds
    except timing.Unanswered as problem:
        transcript.problems.append(f"{problem}{_advice(str(problem), settings['endpoints'][0])}")
        return transcript
    transcript.ledger_lines = _ledger_lines(client)
    transcript.exchanges = _exchanges(client, transcript.ledger_lines)
    short = [each for each in transcript.exchanges if each.group != LONG]
    for endpoint in settings["endpoints"]:
        replies = [each.reply for each in short if each.group == endpoint]
        if replies and all(reply.status != 200 for reply in replies):
            transcript.problems.append(
                f"{endpoint}: {replies[0].problem}{_advice(replies[0].problem, endpoint)}"
            )
    if not transcript.problems:
        # A lone prompt is sent twice, so that there is something to send at once.
        together = client.ask_at_once([each.prompt for each in short] * (2 if len(short) == 1 else 1))
        for each, reply in zip(short, together, strict=False):
            each.at_once = reply
        transcript.problems += _protocol_problems(client, short)
        probe = prompt_for(settings["endpoints"][0], "Good evening,")
        transcript.takes_any_model = not client.ask(probe, max_tokens=1, model="no-such-model").problem
    return transcript


def _consult(client: Client) -> Transcript:
    """The compared server: its answers, and the same again by other paths, which shows its own noise."""
    timing.single_request(client, 1_000_000)
    exchanges = _exchanges(client, client.settings["ledger_lines"])
    short = [each for each in exchanges if each.group != LONG and not each.reply.problem]
    again = client.ask_at_once(
        [_resumed(each) or each.prompt for each in short], **client.extra("for_rereading")
    )
    for each, reply in zip(short, again, strict=True):
        each.resumed, each.at_once = (reply, None) if _resumed(each) else (None, reply)
    return Transcript(client.served, exchanges=exchanges)


def _resumed(exchange: Exchange) -> str | None:
    """The prompt with the answer's first words, which the server then reads in one pass and did not before."""
    half = exchange.reply.text[: len(exchange.reply.text) // 2]
    head = half.rpartition(" ")[0].rstrip() or half
    return exchange.prompt + head if isinstance(exchange.prompt, str) and head else None


def _exchanges(client: Client, ledger_lines: int) -> list[Exchange]:
    endpoints, own = client.settings["endpoints"], client.settings["prompts"]
    short: list[Prompt] = own or [prompt for endpoint in endpoints for prompt in texts.SHORT[endpoint]]
    long = texts.long_prompts(endpoints[0], ledger_lines) if ledger_lines else []
    grouped = [*((endpoint_of(prompt), prompt) for prompt in short), *((LONG, prompt) for prompt in long)]
    return [Exchange(group, prompt, client.ask_with_logprobs(prompt)) for group, prompt in grouped]


def _ledger_lines(client: Client) -> int:
    """How many lines make about `long_prompt` tokens, by this server's own count of a few."""
    if not (wanted := client.settings["long_prompt"]):
        return 0
    # Days with as many digits as most will have.
    sample = texts.ledger(_SAMPLE_LINES, first_day=max(wanted // _USUAL_TOKENS_A_LINE // 2, 1))
    endpoint = client.settings["endpoints"][0]
    empty, full = (
        client.ask(prompt_for(endpoint, text), max_tokens=1).prompt_tokens for text in (".", sample)
    )
    a_line = (full - empty + 1) / _SAMPLE_LINES if empty and full and full > empty else _USUAL_TOKENS_A_LINE
    return max(int(wanted / a_line), 1)


def _protocol_problems(client: Client, short: list[Exchange]) -> Iterator[str]:
    settings = client.settings
    for endpoint in settings["endpoints"]:
        yield from conformance.stream_problems(client, endpoint)
        if answered := [(e.prompt, e.reply) for e in short if e.group == endpoint and not e.reply.problem]:
            yield from conformance.limit_problems(client, answered)
    if "tools" in settings["features"]:
        yield from conformance.tool_problems(client)
    if "json" in settings["features"]:
        yield from conformance.json_problems(client)
    yield from conformance.bad_request_problems(client, settings["endpoints"][0])
    if "loopback" not in settings["accepts"]:
        yield from web.unreachable((settings["own_address"], settings["port"]), settings["health"])


def _advice(problem: str, endpoint: str) -> str:
    if "status 401" in problem:
        return ". Give the stage the `api_key` that the server expects."
    if "status 4" not in problem and "status 501" not in problem:
        return ""
    other = "chat" if endpoint == "completions" else "completions"
    return f". If the model has another name, set `model`. If only {other} is served, set `endpoints: [{other}]`."
