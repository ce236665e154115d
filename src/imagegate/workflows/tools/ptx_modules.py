"""`ptx`: listing the modules in a file, and extracting one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict

from imagegate import console
from imagegate.binary.cuda.ptx_scan import DeviceCode, opened, scan
from imagegate.binary.cuda.ptx_summary import ModuleSummary, is_named, summarize_all
from imagegate.config.kernel import KernelSettings
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Reason, Refused, suggest
from imagegate.workflows.results import Result, terminal_only

_SHOWN_CHOICES = 20


@dataclass(frozen=True)
class PtxQuery:
    """The file to read, the pieces of PTX to count in it, and whether its machine code is listed too."""

    target: str
    count: Sequence[str]
    machine_code: bool


class ModuleText(ModuleSummary, frozen=True, kw_only=True):
    """A module with its PTX, which machine code lacks."""

    text: str | None


class PtxListing(Result):
    """The modules of a file, in its order."""

    target: str
    modules: Sequence[ModuleSummary]
    counted: Sequence[str] = terminal_only(default=())


@contextmanager
def scanned(query: PtxQuery, may_be_empty: bool = False) -> Iterator[tuple[list[DeviceCode], PtxListing]]:
    """Yields all the file's device code, which is readable only in the block, and the listing asked for."""
    repository = Repository.find_if_any()
    settings = repository.kernel_settings() if repository else KernelSettings()
    counted = [token for token in query.count if token.strip()] or settings.counted
    with opened(Path(query.target)) as data:
        codes = scan(data, settings.header_prefix)
        if not (wanted := _wanted(codes, query)) and not may_be_empty:
            raise _no_ptx(query.target, codes)
        # Only JSON shows the SHA-256, which is a seventh of the work.
        summaries = summarize_all(wanted, counted, with_sha256=console.stdout_is_reserved())
        yield codes, PtxListing(query.target, summaries, counted)


def list_modules(query: PtxQuery) -> PtxListing:
    """Returns a summary of each module. Raises Refused if there is none."""
    with scanned(query) as (_, listing):
        return listing


def extract(query: PtxQuery, name: str, write: Callable[[Iterable[bytes]], None] | None) -> PtxListing:
    """Streams the one module of that name to `write`. Without `write`, returns every such module with its text."""
    with scanned(query) as (codes, listing):
        pairs = zip(_wanted(codes, query), listing.modules, strict=True)
        if not (chosen := [(code, summary) for code, summary in pairs if is_named(summary, name)]):
            remedy = suggest(name, [*dict.fromkeys(each.name for each in listing.modules)][:_SHOWN_CHOICES])
            cause = f"no module, entry or md5 is '{name}'"
            raise _no_module(f"{query.target} does not hold that module", cause, remedy)
        if write is None:
            return PtxListing(str(Path(query.target)), [_with_text(*pair) for pair in chosen])
        first, summary = chosen[0]
        if any(other.md5 != summary.md5 for _, other in chosen):
            raise BadInput(
                f"{len(chosen)} modules of {query.target} go by the name '{name}'",
                details=[f"{each.md5}  {each.arch}  {each.bytes} bytes" for _, each in chosen],
                remedy=f"Name one by its md5 (--module={summary.md5[:12]}), or as NAME@ARCH.",
            )
        write(first.pieces())
        return PtxListing(query.target, [summary])


def _wanted(codes: Sequence[DeviceCode], query: PtxQuery) -> list[DeviceCode]:
    return [code for code in codes if code.is_ptx or query.machine_code]


def _with_text(code: DeviceCode, summary: ModuleSummary) -> ModuleText:
    return ModuleText(**asdict(summary), text=code.read().decode(errors="replace") if code.is_ptx else None)


def _no_ptx(target: str, codes: Sequence[DeviceCode]) -> Refused:
    cause = "it holds no fatbin, and no PTX as text"
    remedy = "Name the library or program that has the kernels."
    if codes:
        cause = f"it holds machine code alone, for {', '.join(sorted({code.arch for code in codes}))}"
        remedy = "Add --machine-code to list that."
    return _no_module(f"no PTX module was found in {target}", cause, remedy)


def _no_module(problem: str, cause: str, remedy: str) -> Refused:
    return Refused(problem, [Reason("no-module", message=cause)], remedy=remedy, modules=[])
