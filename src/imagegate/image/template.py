"""A variant's template, rendered but for the two parts that imagegate writes."""

import re
import traceback
from dataclasses import dataclass
from pathlib import Path

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from imagegate import console
from imagegate.config.repository import Repository
from imagegate.config.text import read_text, shown
from imagegate.config.variant import Variant
from imagegate.errors import BadInput
from imagegate.image import dockerfile

BUILT_IN = "imagegate/Dockerfile.j2"
_JINJA_SUFFIXES = (".j2", ".jinja", ".jinja2")
# Text read from a file holds no NUL, so nothing that a user wrote can be taken for these.
_ENVIRONMENT, _ADDITIONS = "\0environment\0", "\0additions\0"
_ARG_LINE = re.compile(r"(?im)(?<!\\\n)^([ \t]*ARG[ \t]+)((?:.*\\\n)*.*)")
_ARG_WORD = re.compile(r"""(\w+)(?:=(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s\\])*)?""")
# The builder knows these without an ARG.
_BUILT_IN_ARG = re.compile(r"(?i)(http|https|ftp|no|all)_proxy|BUILDKIT_\w+|SOURCE_DATE_EPOCH")


@dataclass(frozen=True)
class Skeleton:
    """A Dockerfile cut where the kernels and overlays go."""

    head: str
    tail: str
    installs_packages: bool = False

    @property
    def sets_environment(self) -> bool:
        return _ENVIRONMENT in self.head

    @property
    def has_steps(self) -> bool:
        return len(dockerfile.instructions(self.head.replace(_ENVIRONMENT, ""))) > 1

    @property
    def changes_base(self) -> bool:
        """Whether the overlays meet anything else than the base and the variant's environment."""
        return self.has_steps or self.installs_packages

    def up_to_additions(self, environment: list[str]) -> str:
        return self.head.replace(_ENVIRONMENT, "\n".join(environment)).rstrip("\n") + "\n"

    def completed(self, environment: list[str], additions: list[str]) -> str:
        late = [] if self.sets_environment else environment
        parts = [self.up_to_additions(environment), *late, *additions, self.tail.strip("\n")]
        return "\n".join(filter(None, parts)) + "\n"


def render_template(repository: Repository, name: str, variant: Variant, base: str) -> Skeleton:
    return _render(repository, name, variant, base, _loader(repository, name))


def template_files(repository: Repository, name: str, variant: Variant) -> list[Path]:
    """Returns the repository's files that the variant's Dockerfile is rendered from. It prints nothing."""
    loader = _loader(repository, name)
    _render(repository, name, variant, "base", loader)
    return sorted(path for path in loader.read if path != loader.find(BUILT_IN))


def _loader(repository: Repository, name: str) -> "_Loader":
    folders = [repository.root / "images" / member for member in repository.lineage(name)]
    return _Loader([*folders, repository.root / "images"])


def _render(repository: Repository, name: str, variant: Variant, base: str, loader: "_Loader") -> Skeleton:
    chosen = variant.template or ("Dockerfile.j2" if loader.find("Dockerfile.j2") else BUILT_IN)
    path = loader.find(chosen) or repository.file(chosen, shown(repository.variant_path(name)))
    if not chosen.endswith(_JINJA_SUFFIXES):
        loader.read.add(path)
        return _skeleton(path, variant, _with_base(path, variant, base))
    environment = ImmutableSandboxedEnvironment(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # Jinja's own `{#` would swallow the shell's `${#A[@]}`. A Dockerfile has comments of its own.
        comment_start_string="{##",
        comment_end_string="##}",
    )
    environment.filters["quoted"] = lambda value: dockerfile.quoted(str(value))
    values = {"name": name, "variant": variant, "base": base}
    try:
        template = environment.get_template(chosen)
        text = template.render(**values, environment=_ENVIRONMENT, additions=_ADDITIONS)
    except (jinja2.TemplateError, ArithmeticError, TypeError, ValueError, RecursionError) as error:
        raise _template_error(path, error) from error
    return _skeleton(path, variant, text)


def _skeleton(path: Path, variant: Variant, text: str) -> Skeleton:
    head, _, tail = _with_build_args(path, variant, text).partition(_ADDITIONS)
    if "\0" in tail:
        raise BadInput(
            f"{shown(path)}: `environment` or `additions` stands after `additions`",
            remedy="Write each once, `environment` first.",
        )
    return Skeleton(head, tail, installs_packages=variant.requirements is not None)


def _with_build_args(path: Path, variant: Variant, text: str) -> str:
    """Each becomes its ARG's default, so that plain `docker build` of the context gives the same image."""
    unused = set(variant.build_args)

    def filled(word: re.Match[str]) -> str:
        unused.discard(name := word[1])
        return (
            f"{name}={dockerfile.quoted(variant.build_args[name])}" if name in variant.build_args else word[0]
        )

    text = _ARG_LINE.sub(lambda line: line[1] + _ARG_WORD.sub(filled, line[2]), text)
    for name in sorted(name for name in unused if not _BUILT_IN_ARG.fullmatch(name)):
        console.warn(f"{shown(path)} has no `ARG {name}`, so that entry of `build_args` does nothing")
    return text


class _Loader(jinja2.BaseLoader):
    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self.read: set[Path] = set()

    def find(self, template: str) -> Path | None:
        if template == BUILT_IN:
            return Path(__file__).parent / "templates/Dockerfile.j2"
        if Path(template).is_absolute() or ".." in Path(template).parts:
            return None
        return next((folder / template for folder in self._folders if (folder / template).is_file()), None)

    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, None]:
        if path := self.find(template):
            self.read.add(path)
            return read_text(path), str(path), None
        raise jinja2.TemplateNotFound(template, f"no template {template} in the variant's folder or images/")


def _with_base(path: Path, variant: Variant, base: str) -> str:
    """A plain Dockerfile, with the pinned base in place of the one that it names."""
    text = read_text(path)
    starts = [start for start in dockerfile.starts(text, variant.build_args) if start.image == variant.base]
    if not starts:
        raise BadInput(
            f"{shown(path)}: no FROM names the variant's base, {variant.base}",
            remedy="Make `base:` in image.yaml and the Dockerfile's FROM agree.",
        )
    for start in reversed(starts):
        text = text[: start.span[0]] + base + text[start.span[1] :]
    return text


def _template_error(path: Path, error: Exception) -> BadInput:
    where = shown(path)
    if isinstance(error, jinja2.TemplateSyntaxError):
        where = f"{shown(Path(error.filename or path))}:{error.lineno}"
    elif frames := [
        f for f in traceback.extract_tb(error.__traceback__) if f.filename.endswith(_JINJA_SUFFIXES)
    ]:
        where = f"{shown(Path(frames[-1].filename))}:{frames[-1].lineno}"
    problem = "the template extends or includes itself" if isinstance(error, RecursionError) else str(error)
    return BadInput(
        f"{where}: " + re.sub(r"\s+", " ", problem),
        remedy="A template knows `name`, `variant`, `base`, `environment` and `additions`. "
        "Put a literal {{ between {% raw %} and {% endraw %}.",
    )
