"""Whether the pins still describe the repository's kernels."""

from collections.abc import Iterator, Mapping, Sequence

from imagegate.config.kernel_pins import KernelPin
from imagegate.errors import Drift
from imagegate.kernels import headers
from imagegate.kernels.build import BuiltKernel


def check_pins(built: Sequence[BuiltKernel], pinned: Sequence[KernelPin], variant_name: str) -> None:
    """Raises Drift unless the built kernels are the pinned ones."""
    if changes := list(differences([kernel.pin for kernel in built], pinned)):
        raise stale(changes, variant_name)


def stale(changes: Sequence[str], variant_name: str) -> Drift:
    """Returns the error that lists how the kernels differ from their pins."""
    return Drift(
        f"the pin is stale: pins/{variant_name}.yaml does not describe these kernels",
        details=changes,
        remedy=f"If the change is meant, run: invoke pin --variant={variant_name}",
    )


def differences(current: Sequence[KernelPin], pinned: Sequence[KernelPin]) -> Iterator[str]:
    """Yields a line for each difference from the pins. A kernel that has no modules is compared by its inputs alone."""
    now, then = ({pin.name: pin for pin in pins} for pins in (current, pinned))
    for name in {**now, **then}:
        if name not in then:
            yield f"kernel {name}: not pinned"
        elif name not in now:
            yield f"kernel {name}: pinned, and no longer in the variant"
        else:
            yield from (f"kernel {name}: {change}" for change in _changes(now[name], then[name]))


def _changes(now: KernelPin, then: KernelPin) -> Iterator[str]:
    yield from _changed_files({**now.sources, **now.python}, {**then.sources, **then.python})
    # Before a compile, only the pin says which headers count. A pin of the first release names none.
    if then.headers:
        yield from _changed_files(
            now.headers or then.headers | headers.hashes(then.headers), then.headers, ""
        )
    if now.flags != then.flags:
        yield "its flags, architectures or list of sources changed"
    if now.toolchain != then.toolchain:
        yield f"its toolchain is {now.toolchain}, pinned {then.toolchain}"
    elif now.compiler != then.compiler:
        yield f"kernels/toolchains/{now.toolchain}.yaml changed"
    if now.library != then.library:
        yield f"its library is {now.library}, pinned {then.library}"
    if now.cxx11_abi != then.cxx11_abi:
        yield f"the image's torch has cxx11_abi {now.cxx11_abi}, pinned {then.cxx11_abi}"
    if now.torch and now.torch != then.torch:
        yield f"it is built for torch {now.torch}, pinned {then.torch}"
    if now.modules:
        built, pinned = ({(m.name, m.arch): m for m in pin.modules} for pin in (now, then))
        for key in {**built, **pinned}:
            if built.get(key) != pinned.get(key):
                md5, was = (modules[key].md5 if key in modules else "none" for modules in (built, pinned))
                found = f"has md5 {md5}, pinned {was}" if md5 != was else "has other hashes than are pinned"
                yield f"module {key[0]} for {key[1]} {found}"


def _changed_files(
    now: Mapping[str, str], then: Mapping[str, str], folder: str = "kernels/"
) -> Iterator[str]:
    for path in sorted({**now, **then}):
        if now.get(path) != then.get(path):
            change = "is new" if path not in then else "changed" if path in now else "is no longer used"
            yield f"{folder}{path} {change}"


def pinned_abi(pinned: Sequence[KernelPin]) -> bool | None:
    """Returns whether the pinned base's torch has the C++11 ABI, without an engine. None if that is not pinned."""
    return pinned[0].cxx11_abi if pinned else None
