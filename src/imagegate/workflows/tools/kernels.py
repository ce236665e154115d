"""A variant's kernels outside its image: `build-kernels` writes them, and `ptx --verify` finds them in a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import UNSET, UnsetType

from imagegate.config.kernel_pins import ModulePin
from imagegate.config.reading.text import shown
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, ImagegateError, Reason, Refused
from imagegate.hashing import fingerprint
from imagegate.host import storage
from imagegate.kernels.artifacts import HEADER, artifacts
from imagegate.kernels.build import BuiltKernel, KernelTarget, build_plans
from imagegate.kernels.expectations import expect, reasons
from imagegate.kernels.file_gate import judge_file
from imagegate.kernels.gate import ModuleVerdict
from imagegate.kernels.pins import check_pins, differences, pinned_abi, stale
from imagegate.kernels.plan import KernelPlan, load_plans
from imagegate.workflows.results import Result, terminal_only
from imagegate.workflows.tools.ptx_modules import PtxListing, PtxQuery, scanned

_REBUILD = "Rebuild and relink it from this source. For a file with only some modules, add --module=NAME."


@dataclass(frozen=True)
class KernelFiles:
    """What was written for one kernel. A dry run knows only its name."""

    name: str
    library: Path | UnsetType = UNSET
    toolchain: str | UnsetType = UNSET
    cached: bool | UnsetType = UNSET
    modules: Sequence[ModulePin] | UnsetType = UNSET


class KernelFolder(Result):
    """The folder that holds a variant's compiled kernels."""

    variant: str
    out: Path
    kernels: list[KernelFiles]
    shown_as: str = terminal_only()
    plans: Sequence[KernelPlan] = terminal_only()
    built: Sequence[BuiltKernel] = terminal_only(default=())
    header: Path | UnsetType | None = UNSET


class PtxComparison(PtxListing, kw_only=True):
    """A verdict on each module that the file has to hold."""

    # "fresh-build", or "pins" where no compiler can be had.
    compared_with: str
    verdicts: list[ModuleVerdict]
    basis: str = terminal_only()


def build(variant: str, out: str, unpinned: bool, dry: bool) -> KernelFolder:
    """Compiles the variant's kernels into `out`. Unless `unpinned`, raises Drift if they differ from the pins."""
    repository = Repository.find()
    name = repository.choose_variant(variant)
    config, settings = repository.variant(name), repository.kernel_settings()
    pins = repository.pins_if_any(name) if unpinned else repository.pins(name)
    pinned = pins.kernels if pins else ()
    image, abi = _lazy_kernel_target(repository, name), pinned_abi(pinned)
    plans = load_plans(repository, config, image.stand_in)
    # Changed inputs show before any time goes into compiling.
    if not unpinned and (changes := list(differences([p.pin(abi) for p in plans], pinned))):
        raise stale([*changes, "(--unpinned builds them all the same)"], name)
    folder = Path(out) if out else repository.root / "build" / "kernels" / name
    planned = KernelFolder(name, folder, [KernelFiles(plan.name) for plan in plans], shown(folder), plans)
    if dry or not plans:
        return planned
    built = build_plans(plans, image, abi)
    if not unpinned:
        check_pins(built, pinned, name)
    files = artifacts(built, settings.header_prefix)
    if out:
        # The folder is the user's, so nothing in it is removed.
        _write(folder, files)
    else:
        with storage.lock(folder, "writing kernels"), storage.staged_directory(folder) as draft:
            _write(draft, files)
    kernels = [
        KernelFiles(k.name, folder / k.library_name, k.pin.toolchain, k.cached, k.pin.modules) for k in built
    ]
    return replace(planned, kernels=kernels, built=built, header=folder / HEADER if HEADER in files else None)


def compare(query: PtxQuery, variant: str, wanted: Sequence[str]) -> PtxComparison:
    """Returns the verdicts. The error is Refused for a wrong or absent module, and else Drift for stale pins."""
    path = Path(query.target)
    with scanned(query, may_be_empty=True) as (codes, listing):
        repository = Repository.find()
        name = repository.choose_variant(variant)
        config, pins = repository.variant(name), repository.pins(name)
        if not (plans := load_plans(repository, config, pins.base.stand_in)):
            raise BadInput(f"the variant {name} has no kernels", remedy="Name one that has, with --variant.")
        expected = expect(plans, pins.kernels, _lazy_kernel_target(repository, name), name)
        verdicts = judge_file(path, codes, plans, expected, wanted)
    error: ImagegateError | None = stale(expected.stale, name) if expected.stale else None
    if refusals := list(reasons(verdicts, path.name)):
        if error:
            refusals.append(Reason("pin-stale", message="\n  ".join([error.problem, *error.details])))
        error = Refused(f"{path} fails the PTX gate of {name}", refusals, remedy=_REBUILD)
    used = "pins" if expected.no_compiler else "fresh-build"
    return PtxComparison(
        str(path), listing.modules, compared_with=used, verdicts=verdicts, basis=expected.basis, error=error
    )


def _lazy_kernel_target(repository: Repository, name: str) -> KernelTarget:
    """Returns the variant's image as kernels see it. It connects to an engine only if a compiler runs in one."""
    config, pins = repository.variant(name), repository.pins_if_any(name)

    def connected() -> KernelTarget:
        # With the Docker SDK, these would double the time of a command whose kernels are in the cache.
        from imagegate.image.build.kernel_target import kernel_target
        from imagegate.image.variant import Variant

        variant = Variant(repository, name, config, repository.pins(name))
        return kernel_target(variant)

    return KernelTarget(
        base_key=fingerprint(pins and pins.base),
        stand_in=bool(pins and pins.base.stand_in),
        cxx11_abi=lambda: connected().cxx11_abi(),
        container_compiler=lambda *toolchain: connected().container_compiler(*toolchain),
        torch=lambda: connected().torch(),
    )


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        # An unchanged header keeps its time, so that make does not rebuild what includes it.
        if not (path := folder / name).is_file() or path.read_bytes() != data:
            storage.write_atomically(path, data)
