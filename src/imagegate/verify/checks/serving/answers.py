"""Judging one server's answers on their own. Pure."""

import re
from collections.abc import Iterator, Sequence
from statistics import fmean

from imagegate.verify.checks.serving.distance import are_comparable, differences, shared_start
from imagegate.verify.checks.serving.probes.client import Prompt
from imagegate.verify.checks.serving.probes.replies import Reply
from imagegate.verify.checks.serving.probes.transcript import LONG, Exchange

_SHOWN_PROMPT = 60
_SHOWN_ANSWER = 100
# The likeliest token has under one chance in 150: the model has no idea.
_GUESSING = -5.0
# One short piece, over and over, to the end.
_LOOP = re.compile(r"(.{1,16}?)\1{5,}.{0,16}", re.DOTALL)
# No rounding moves a log-probability this far.
_ANOTHER_ANSWER = 2.0


def groups_of(exchanges: Sequence[Exchange]) -> dict[str, list[Exchange]]:
    """Returns the exchanges by their group, in order."""
    return {
        name: [e for e in exchanges if e.group == name] for name in dict.fromkeys(e.group for e in exchanges)
    }


def shown_prompt(prompt: Prompt) -> str:
    """Returns the end of the prompt, or of its last message, in quotes."""
    text = prompt if isinstance(prompt, str) else str(prompt[-1].get("content"))
    return repr(text if len(text) <= _SHOWN_PROMPT else f"...{text[-_SHOWN_PROMPT:]}")


def shown_answer(reply: Reply) -> str:
    """Returns the start of the answer, in quotes."""
    return repr(reply.text[:_SHOWN_ANSWER] + ("..." if reply.text[_SHOWN_ANSWER:] else ""))


def unanswered(exchanges: Sequence[Exchange], may_be_degenerate: bool) -> Iterator[str]:
    """Yields a problem for each group in which a prompt got an error, or nothing."""
    for name, group in groups_of(exchanges).items():
        failed = [(e, reply) for e in group for reply in (e.reply, e.at_once) if reply and reply.problem]
        empty = [each for each in group if not each.reply.text]
        if failed:
            each, reply = failed[0]
            advice = ". If its context is meant to be this short, lower `long_prompt`."
            yield (
                f"{name}: {shown_prompt(each.prompt)} got no proper answer"
                f"{'' if reply is each.reply else ' among other requests'}: {reply.problem}"
                f"{advice if name == LONG and 400 <= reply.status < 500 else ''}"
            )
        # Random weights may pick a token that has no text.
        elif len(empty) >= (len(group) if may_be_degenerate else 1):
            yield f"{name}: {len(empty)} of {len(group)} answers are empty, as to {shown_prompt(empty[0].prompt)}"


def degenerate(exchanges: Sequence[Exchange]) -> dict[str, str]:
    """Returns a problem for each group in which most answers are blank, unreadable, a loop, or guessed."""
    found = {}
    for name, group in groups_of(exchanges).items():
        bad = [each for each in group if each.reply.text and _is_degenerate(each.reply)]
        if len(bad) > len(group) / 2:
            found[name] = (
                f"{name}: {len(bad)} of {len(group)} answers are degenerate, such as {shown_answer(bad[0].reply)}. "
                "If the model has random weights, give the stage `accepts: [degenerate]`."
            )
    return found


def _is_degenerate(reply: Reply) -> bool:
    text = reply.text[:1000]
    unreadable = sum(c == "\ufffd" or not (c.isprintable() or c.isspace()) for c in text)
    loops = any(_LOOP.fullmatch(text, start) for start in range(min(len(text) // 4, 16) + 1))
    guesses = bool(reply.positions) and fmean(p.top[p.token] for p in reply.positions) < _GUESSING
    return not text.strip() or unreadable > len(text) / 4 or loops or guesses


def mixed(exchanges: Sequence[Exchange]) -> Iterator[str]:
    """Yields a problem if requests at once get other answers than they do alone, beyond any rounding."""
    pairs = [(e, e.at_once) for e in exchanges if e.at_once and not (e.at_once.problem or e.reply.problem)]
    changed = [(each, together) for each, together in pairs if together.text != each.reply.text]
    wrong = [(each, together) for each, together in changed if _is_another(each, together, exchanges)]
    if len(pairs) >= 4 and fmean(shared_start(e.reply.text, together.text) for e, together in pairs) < 1 / 3:
        wrong = wrong or changed
    if wrong:
        each, together = wrong[0]
        yield (
            f"requests at once mix: {len(wrong)} of {len(pairs)} get another answer than alone. "
            f"{shown_prompt(each.prompt)} gets {shown_answer(together)}, and alone {shown_answer(each.reply)}"
        )


def _is_another(each: Exchange, together: Reply, exchanges: Sequence[Exchange]) -> bool:
    if are_comparable(each.reply, together):
        if each.reply.positions == together.positions:
            # The same tokens cannot be other text.
            return True
        return max(differences(each.reply.positions, together.positions)) > _ANOTHER_ANSWER
    # Similar prompts may well have one answer, which a near tie then leads to.
    return shared_start(each.reply.text, together.text) < 1 / 4 and any(
        len(together.text) > 16 and other.reply.text == together.text for other in exchanges
    )
