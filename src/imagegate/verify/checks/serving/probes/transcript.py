"""All that the client brings back of one server's answers."""

from dataclasses import dataclass, field

from imagegate.verify.checks.serving.probes.client import Prompt, Served
from imagegate.verify.checks.serving.probes.replies import Reply

LONG = "long prompts"


@dataclass
class Exchange:
    """A prompt, and the answer that it got alone."""

    # "completions", "chat" or `LONG`. Each is judged apart, since a wrong chat template shows in chat alone.
    group: str
    prompt: Prompt
    reply: Reply
    # The answer among other requests.
    at_once: Reply | None = None
    # The answer to the prompt with the first part of `reply` after it.
    resumed: Reply | None = None


@dataclass
class Transcript:
    """One server's answers, and where it broke the protocol."""

    served: Served = field(default_factory=Served)
    problems: list[str] = field(default_factory=list)
    exchanges: list[Exchange] = field(default_factory=list)
    # The length of the long prompts' ledger, which the compared server must get too.
    ledger_lines: int = 0
    first_request: float = 0.0
    # Whether it answers for a model that it does not list.
    takes_any_model: bool = False
