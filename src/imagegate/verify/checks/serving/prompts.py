"""A team's own prompts."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from imagegate.config.reading.text import read_text, shown
from imagegate.errors import BadInput
from imagegate.image.variant import Variant
from imagegate.verify.checks.serving.probes.client import Prompt, endpoint_of, prompt_for
from imagegate.verify.checks.serving.settings import ServingStage

_Text = Annotated[str, Meta(min_length=1)]
_SHAPES = 'Give each as "text", {"prompt": "text"} or {"messages": [{"role": "user", "content": "text"}]}.'


class _Request(msgspec.Struct, frozen=True):
    """Other keys are passed over, so that a data set or a log of requests can be used as it is."""

    prompt: _Text | None = None
    messages: Annotated[list[dict[str, Any]], Meta(min_length=1)] | None = None


def own_prompts(variant: Variant, stage: ServingStage) -> list[Prompt]:
    """Returns the stage's `prompts`, or nothing if it has none. Bare text is sent to each of its endpoints."""
    if stage.prompts is None:
        return []
    where = f"{variant.described_in}: the stage '{stage.name}'"
    if isinstance(stage.prompts, str):
        path = variant.repository.file(stage.prompts, where)
        where, entries = shown(path), list(_entries(path))
    else:
        entries = [text for text in stage.prompts if text]
    prompts: list[Prompt] = []
    for entry in entries:
        prompts += _as_prompts(entry, stage, where)
    if not prompts:
        raise BadInput(
            f"{where} has no prompt", remedy="Add some, or remove `prompts` to use the shipped ones."
        )
    return prompts


def _entries(path: Path) -> Iterator[str | _Request]:
    text, where = read_text(path), shown(path)
    try:
        if path.suffix.lower() == ".json":
            yield from msgspec.json.decode(text, type=list[_Text | _Request])
            return
        for number, line in enumerate(text.split("\n"), 1):
            where = f"{shown(path)}:{number}"
            if line.strip():
                is_json = path.suffix.lower() in (".jsonl", ".ndjson")
                yield msgspec.json.decode(line, type=_Text | _Request) if is_json else line
    except msgspec.DecodeError as error:
        raise BadInput(f"{where}: not a prompt: {error}", remedy=_SHAPES) from error


def _as_prompts(entry: str | _Request, stage: ServingStage, where: str) -> list[Prompt]:
    if isinstance(entry, str):
        return [prompt_for(endpoint, entry) for endpoint in stage.endpoints]
    if not (prompt := entry.messages or entry.prompt):
        raise BadInput(f"{where}: an entry has neither `prompt` nor `messages`", remedy=_SHAPES)
    if (endpoint := endpoint_of(prompt)) not in stage.endpoints:
        raise BadInput(
            f"{where} has a prompt for {endpoint}, which `endpoints` of the stage '{stage.name}' leaves out",
            remedy="Remove that prompt, or add the endpoint.",
        )
    return [prompt]
