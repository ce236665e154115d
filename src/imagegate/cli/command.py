"""Declaring a command, and the flags that several commands share."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from invoke.collection import Collection
from invoke.context import Context
from invoke.program import Program
from invoke.tasks import Task

from imagegate.cli import execute
from imagegate.cli.output import output_checked
from imagegate.errors import BadInput

if TYPE_CHECKING:
    from imagegate.workflows.results import Result

Body = Callable[..., "Result"]

# The help of the flags that mean the same in several commands.
SHARED_HELP = {
    "variant": "A folder of images/. Default: the only one, or cpu.",
    "enable": "Switch on an overlay that is off by default. May be repeated.",
    "allow_dirty": "Take uncommitted changes to inputs, stages or policy. The release records and shows them.",
    "digest": "The image's digest, or its first twelve digits, in place of --tag.",
    "json": "Print one JSON object on standard output.",
    "dry": "Change nothing.",
}


def command(example: str, positional: str | None = None, **help: str) -> Callable[[Body], Task[Any]]:
    """Returns a decorator that makes a function an Invoke task. `help` describes its flags, by their names.

    Its parameters are the flags, and each has a default: `""` for text, `False` for a switch, `()` for one
    that may be repeated. It calls one workflow, prints the result, and returns it for `--json`. One that
    can change anything takes `dry`.
    """

    def decorate(body: Body) -> Task[Any]:
        own = dict(inspect.signature(body).parameters)
        repeated = [name for name, parameter in own.items() if parameter.default == ()]

        def run(context: Context, **flags: Any) -> None:
            as_json = flags.pop("json", False)
            # Invoke has a --dry of its own, which may stand before the command's name.
            dry = flags.pop("dry", False) or context.config.run.dry
            # Invoke hands `--help` to a positional argument as its value.
            if positional and flags[positional] in ("--help", "-h"):
                Program(binary="imagegate", namespace=Collection(task)).run(
                    ["imagegate", "--help", task.name]
                )
            with output_checked():
                execute.execute(partial(body, **flags, **({"dry": dry} if "dry" in own else {})), as_json)

        keyword = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter("context", keyword)]
        for name, parameter in own.items():
            if name == positional:
                parameters.append(inspect.Parameter(name, keyword))
            elif name != "dry":
                # Invoke takes a flag's type from its default, and would make a tuple of each value's letters.
                default = None if name in repeated else parameter.default
                parameters.append(inspect.Parameter(name, keyword, default=default))
        parameters += [inspect.Parameter(name, keyword, default=False) for name in ("json", "dry")]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__name__, run.__module__ = body.__name__, body.__module__
        run.__doc__ = f"{inspect.cleandoc(body.__doc__ or '')}\n\nExample: {example}"
        task: Task[Any] = Task(
            run,
            name=body.__name__.rstrip("_").replace("_", "-"),
            help={name: SHARED_HELP[name] for name in (*own, "json", "dry") if name in SHARED_HELP}
            | {name.removesuffix("_"): text for name, text in help.items()},
            iterable=repeated,
            positional=[positional] if positional else [],
            auto_shortflags=False,
        )
        return task

    return decorate


def required(flag: str, value: str) -> str:
    """Returns the value of a flag that the command cannot do without, or raises BadInput."""
    if not value:
        raise BadInput(f"--{flag} is missing", remedy=f"Add --{flag}=..., as the command's --help shows.")
    return value


def listed(values: Sequence[str]) -> tuple[str, ...]:
    """Returns a repeated flag's values, each of which may be a list with commas."""
    return tuple(dict.fromkeys(item.strip() for value in values for item in value.split(",") if item.strip()))
