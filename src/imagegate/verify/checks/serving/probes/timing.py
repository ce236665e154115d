"""Timing a server. Each request opens with a number of its own, so that no prefix cache answers for it."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from imagegate.verify.checks.serving.probes import texts
from imagegate.verify.checks.serving.probes.client import Client, prompt_for
from imagegate.verify.checks.serving.probes.replies import Reply

T = TypeVar("T")

# On a fast server, each half of a round repeats until it has taken this long.
_SHORTEST_SECONDS = 0.4
_LEDGER_LINES = 3


@dataclass
class Round:
    """The medians of one round, in seconds."""

    request: float
    first_token: float
    between_tokens: float
    # The wall time for each token, with `concurrency` requests at once.
    per_token: float


class Unanswered(Exception):
    """A timed request got no proper answer."""


def single_request(client: Client, number: int) -> Reply:
    """Returns the streamed answer to a prompt of some eighty tokens. Raises `Unanswered`."""
    return _ask(client, f"{number}. Continue this ledger.\n{texts.ledger(_LEDGER_LINES)}On day 4,")


def run_round(client: Client, index: int) -> Round:
    """Returns the times of one round, which sends any server the same requests. Raises `Unanswered`."""
    # All have seven digits, and the first of them differ soonest.
    numbers = (int(f"{n:06d}"[::-1]) + 1_000_000 for n in itertools.count(1 + index * 20_000))
    alone = list(_repeated(lambda: single_request(client, next(numbers))))
    together = list(_repeated(lambda: _wave(client, numbers)))
    return Round(
        request=_middle(reply.seconds for reply in alone),
        first_token=_middle(_first_token(reply) for reply in alone),
        between_tokens=_middle((r.seconds - _first_token(r)) / max(_tokens(r) - 1, 1) for r in alone),
        per_token=_middle(together),
    )


def _wave(client: Client, numbers: Iterator[int]) -> float:
    prompts = [f"{next(numbers)}. Tell a long story:" for _ in range(client.settings["concurrency"])]
    with ThreadPoolExecutor(len(prompts)) as pool:
        started = time.monotonic()
        tokens = sum(map(_tokens, pool.map(lambda text: _ask(client, text), prompts)))
        return (time.monotonic() - started) / max(tokens, 1)


def _repeated(measure: Callable[[], T]) -> Iterator[T]:
    started = time.monotonic()
    yield measure()
    while time.monotonic() - started < _SHORTEST_SECONDS:
        yield measure()


def _ask(client: Client, text: str) -> Reply:
    endpoint = client.settings["endpoints"][0]
    reply = client.ask(prompt_for(endpoint, text), stream=True, **client.extra("for_timing"))
    if reply.problem:
        raise Unanswered(f"{endpoint}, streamed: {reply.problem}")
    return reply


def _middle(times: Iterable[float]) -> float:
    """`statistics` needs `decimal`, which a trimmed Python may lack."""
    ordered = sorted(times)
    return ordered[len(ordered) // 2]


def _first_token(reply: Reply) -> float:
    return reply.arrivals[0] if reply.arrivals else reply.seconds


def _tokens(reply: Reply) -> int:
    return reply.tokens or len(reply.arrivals)
