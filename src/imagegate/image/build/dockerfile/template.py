"""A variant's template, rendered but for the two parts that imagegate writes."""

import re
import traceback
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from imagegate.config.reading.text import read_text, shown
from imagegate.config.repository import Repository
from imagegate.config.variant import VariantConfig
from imagegate.errors import BadInput
from imagegate.image.build.dockerfile import instructions, strict_shell
from imagegate.image.build.dockerfile.parser import BACKSLASH, Dockerfile, parse
from imagegate.image.build.dockerfile.template_blocks import Source, check_nothing_is_lost

BUILT_IN = "imagegate/Dockerfile.j2"
_JINJA_SUFFIXES = (".j2", ".jinja", ".jinja2")
# Text read from a file holds no NUL, so nothing that a user wrote can be taken for these.
_ENVIRONMENT, _ADDITIONS = "\0environment\0", "\0additions\0"
# The builder knows these without an ARG.
_BUILT_IN_ARG = re.compile(r"(?i)(http|https|ftp|no|all)_proxy|BUILDKIT_\w+|SOURCE_DATE_EPOCH")


@dataclass(frozen=True)
class Skeleton:
    """A Dockerfile cut where the kernels and overlays go."""

    head: str
    tail: str

    @property
    def sets_environment(self) -> bool:
        """Returns whether the template places `environment` itself. If not, it follows the template's steps."""
        return _ENVIRONMENT in self.head

    @property
    def has_steps(self) -> bool:
        """Returns whether any instruction of the template's but its FROM comes before the additions."""
        return len(parse(self.head.replace(_ENVIRONMENT, "")).instructions) > 1

    def starts_from(self, base: str) -> bool:
        """Returns whether its first instruction is a plain FROM of this image."""
        head = parse(self.head.replace(_ENVIRONMENT, ""))
        return any(start.image == base and not start.instruction.flags for start in head.stages({})[:1])

    @property
    def sets_command(self) -> bool:
        """Returns whether the build stage that gets the additions has a CMD before them."""
        keywords = [each.keyword for each in parse(self.head).instructions if each.keyword in ("FROM", "CMD")]
        return keywords[-1:] == ["CMD"]

    def finishing(self, additions: Sequence[str]) -> Dockerfile:
        """Returns these lines, and the steps that follow the additions."""
        return parse(f"# escape={parse(self.head).escape}\n\n{self._written(list(additions))}\n{self.tail}")

    def up_to_additions(self, environment: list[str]) -> str:
        """Returns a Dockerfile of the steps that come before the kernels and overlays."""
        return self.head.replace(_ENVIRONMENT, self._written(environment)).rstrip("\n") + "\n"

    def completed(self, environment: list[str], additions: list[str]) -> str:
        """Returns the whole Dockerfile."""
        late = [] if self.sets_environment else environment
        parts = [self.up_to_additions(environment), self._written([*late, *additions]), self.tail.strip("\n")]
        return "\n".join(filter(None, parts)) + "\n"

    def _written(self, lines: list[str]) -> str:
        return "\n".join(instructions.with_escape(lines, parse(self.head).escape))


def render_template(repository: Repository, name: str, config: VariantConfig, base: str) -> Skeleton:
    """Returns the variant's Dockerfile on `base`, with its build arguments filled in and its shell steps strict."""
    loader = _loader(repository, name)
    path, rendered = _render(repository, name, config, base, loader)
    if loader.read.keys() == {BUILT_IN} and not config.template:
        _refuse_misnamed(repository.variant_path(name).parent)
    _check_ends(path, rendered)
    _check_build_args(repository, name, config, rendered, loader)
    # Written anew, the last instruction cannot end in a continuation that would take in a line of ours.
    last = [each for each in rendered.instructions[-1:] if rendered.text.rstrip().endswith(rendered.escape)]
    rendered = _with_build_args(config, rendered.with_replaced(last))
    text = (rendered if config.lenient_shell else strict_shell.strict(rendered)).text
    head, _, tail = text.partition(_ADDITIONS)
    if "\0" in tail:
        raise BadInput(
            f"{shown(path)}: `environment` or `additions` stands after `additions`",
            remedy="Write each once, `environment` first.",
        )
    return Skeleton(head, tail)


def is_plain(config: VariantConfig) -> bool:
    """Returns whether the variant's template is a Dockerfile with no Jinja."""
    return bool(config.template) and not str(config.template).endswith(_JINJA_SUFFIXES)


def template_files(repository: Repository, name: str, config: VariantConfig) -> list[Path]:
    """Returns the repository's files that the variant's Dockerfile is rendered from. It prints nothing."""
    loader = _loader(repository, name)
    _render(repository, name, config, "base", loader)
    return sorted({path for template, path in loader.read.items() if template != BUILT_IN})


def _refuse_misnamed(folder: Path) -> None:
    """`dockerfile.j2` is found on a Mac, and its steps would then be lost on Linux."""
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in _JINJA_SUFFIXES and path.stem.lower() in ("dockerfile", "containerfile"):
            raise BadInput(
                f"{shown(path)} would not take effect, because the variant does not name it",
                remedy=f"Rename it to Dockerfile.j2, or set `template: {path.name}`.",
            )


def _loader(repository: Repository, name: str) -> "_Loader":
    folders = [repository.root / "images" / member for member in repository.lineage(name)]
    return _Loader([*folders, repository.root / "images"])


def _render(
    repository: Repository, name: str, config: VariantConfig, base: str, loader: "_Loader"
) -> tuple[Path, Dockerfile]:
    chosen = config.template or ("Dockerfile.j2" if loader.find("Dockerfile.j2") else BUILT_IN)
    path = loader.find(chosen) or repository.file(chosen, shown(repository.variant_path(name)))
    if not chosen.endswith(_JINJA_SUFFIXES):
        loader.read[chosen] = path
        return path, _with_base(path, config, base)
    values = {
        "name": name,
        "variant": config,
        "base": base,
        "environment": _ENVIRONMENT,
        "additions": _ADDITIONS,
    }
    try:
        environment = _Environment(loader, BACKSLASH)
        rendered = parse(environment.get_template(chosen).render(values))
        if rendered.escape != BACKSLASH:
            rendered = parse(_Environment(loader, rendered.escape).get_template(chosen).render(values))
    except (jinja2.TemplateError, ArithmeticError, TypeError, ValueError, RecursionError) as error:
        raise _template_error(path, error) from error
    sources = {
        template: Source(file, environment.parse(read_text(file)), environment.loaded_by[template])
        for template, file in loader.read.items()
    }
    check_nothing_is_lost(sources, chosen)
    return path, rendered


def _check_ends(path: Path, rendered: Dockerfile) -> None:
    lines = rendered.text.split("\n")
    for instruction in rendered.instructions:
        first, *rest = lines[instruction.lines.start : instruction.lines.stop]
        if not instruction.keyword or any("\0" in line for line in rest):
            raise BadInput(
                f"{shown(path)}: `{first.strip()[:80]}` does not end, and would take in the lines after it",
                remedy=f"End its heredoc, or remove the {rendered.escape} from its last line.",
            )


def _check_build_args(
    repository: Repository, name: str, config: VariantConfig, rendered: Dockerfile, loader: "_Loader"
) -> None:
    """An inherited entry may be for another template, and a template may use one under a condition."""
    args = (each for each in rendered.instructions if each.keyword == "ARG")
    declared = {word.partition("=")[0] for each in args for word in rendered.words(each)}
    for unused in (
        arg for arg in config.build_args if arg not in declared and not _BUILT_IN_ARG.fullmatch(arg)
    ):
        jinja = "\n".join(read_text(path) for path in loader.read.values() if path.suffix in _JINJA_SUFFIXES)
        inherited = config.extends and unused in repository.variant(config.extends).build_args
        if not (inherited or re.search(rf"\.build_args\b|(?i:\bARG)\b.*\b{unused}\b", jinja)):
            raise BadInput(
                f"{shown(repository.variant_path(name))}: the template has no `ARG {unused}`, "
                "so that entry of `build_args` would do nothing",
                remedy="Correct its name, add the ARG, or remove the entry.",
            )


def _with_build_args(config: VariantConfig, rendered: Dockerfile) -> Dockerfile:
    """Each becomes its ARG's default, so that plain `docker build` of the context gives the same image."""

    def filled(word: str) -> str:
        value = config.build_args.get(name := word.partition("=")[0])
        return word if value is None else f"{name}={instructions.quoted(value, rendered.escape)}"

    changed = [
        replace(each, arguments=" ".join(map(filled, rendered.words(each))))
        for each in rendered.instructions
        if each.keyword == "ARG" and any(filled(word) != word for word in rendered.words(each))
    ]
    return rendered.with_replaced(changed)


class _Environment(ImmutableSandboxedEnvironment):
    def __init__(self, loader: "_Loader", escape: str) -> None:
        super().__init__(
            loader=loader,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            # Jinja's own `{#` would swallow the shell's `${#A[@]}`. A Dockerfile has comments of its own.
            comment_start_string="{##",
            comment_end_string="##}",
        )
        self.filters["quoted"] = lambda value: instructions.quoted(str(value), escape)
        self.loaded_by: dict[str, list[str]] = defaultdict(list)

    def join_path(self, template: str, parent: str) -> str:
        self.loaded_by[parent].append(template)
        return template


class _Loader(jinja2.BaseLoader):
    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self.read: dict[str, Path] = {}

    def find(self, template: str) -> Path | None:
        if template == BUILT_IN:
            return Path(__file__).parent / "templates/Dockerfile.j2"
        if Path(template).is_absolute() or ".." in Path(template).parts:
            return None
        return next((folder / template for folder in self._folders if (folder / template).is_file()), None)

    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, None]:
        if path := self.find(template):
            self.read[template] = path
            return read_text(path), str(path), None
        raise jinja2.TemplateNotFound(template, f"no template {template} in the variant's folder or images/")


def _with_base(path: Path, config: VariantConfig, base: str) -> Dockerfile:
    """A plain Dockerfile, with the pinned base in place of the one that it names."""
    written = parse(read_text(path))
    starts = [start.instruction for start in written.stages(config.build_args) if start.image == config.base]
    if not starts:
        raise BadInput(
            f"{shown(path)}: no FROM names the variant's base, {config.base}",
            remedy="Make `base:` in image.yaml and the Dockerfile's FROM agree.",
        )
    return written.with_replaced(
        [replace(start, arguments=" ".join([base, *written.words(start)[1:]])) for start in starts]
    )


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
