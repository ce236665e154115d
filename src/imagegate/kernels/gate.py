"""Whether the device code in a file is what the repository's source compiles to. No I/O."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, zip_longest
from typing import Literal

import msgspec

from imagegate.binary.cuda import ptx
from imagegate.binary.cuda.ptx_scan import DeviceCode, scan
from imagegate.config.kernel import TokenRule
from imagegate.config.kernel_pins import KernelPin, ModulePin
from imagegate.hashing import md5, sha256
from imagegate.kernels.build import BuiltKernel

_CONTEXT, _DIFF_LINES, _WIDTH = 2, 12, 160
# These names hold hashes of the path and the seed that another build was given.
_BUILD_HASH = re.compile(r"(_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}(_\d+_\w+?_cu_)[0-9a-f]{8}")


@dataclass(frozen=True)
class Expected:
    """A module that a file should hold, and the rules for its tokens."""

    pin: ModulePin
    rules: Mapping[str, TokenRule]
    # From a fresh build. The pins alone give neither.
    text: bytes | None = None
    machine_code: frozenset[str] | None = None


class ModuleVerdict(msgspec.Struct, frozen=True, kw_only=True):
    """Whether the copies of one module in a file are the expected code."""

    name: str
    arch: str
    result: Literal["OK", "MISMATCH", "ABSENT"]
    expected_md5: str
    # The md5 of each copy in the file.
    found_md5: tuple[str, ...] = ()
    details: tuple[str, ...] = ()
    broken_rules: tuple[str, ...] = ()


class _Shipped:
    def __init__(self, code: DeviceCode) -> None:
        self.code = code
        data = code.read()
        self.md5 = md5(data)
        self.sha256 = sha256(data)
        self.entries = _entry_names(data) if code.is_ptx else frozenset()

    @cached_property
    def tokens(self) -> str:
        return ptx.token_hash(self.code.read())

    def equals(self, pin: ModulePin) -> bool:
        is_comparable = self.code.is_ptx and self.code.arch == pin.arch
        return self.sha256 == pin.sha256 or (is_comparable and self.tokens == pin.tokens)


def from_build(kernel: BuiltKernel, rules: Mapping[str, Mapping[str, TokenRule]]) -> list[Expected]:
    """Returns the modules of a fresh build, with the code that a difference is shown against."""
    cubins = [_Shipped(code) for code in scan(kernel.library) if not code.is_ptx]
    return [
        Expected(
            module.pin,
            rules.get(module.pin.name, {}),
            module.code if module.pin.tokens else None,
            # With line numbers, machine code holds the folder that it was compiled in.
            None if b".file" in module.code else frozenset(cubin.sha256 for cubin in cubins),
        )
        for module in kernel.modules
    ]


def from_pin(pin: KernelPin, rules: Mapping[str, Mapping[str, TokenRule]]) -> list[Expected]:
    """Returns the modules that a pin names, which are known by their hashes alone."""
    return [Expected(module, rules.get(module.name, {})) for module in pin.modules]


def judge(expected: Sequence[Expected], codes: Sequence[DeviceCode], exclusive: bool) -> list[ModuleVerdict]:
    """Returns a verdict on each module. Every copy must be right, since nothing says which one the program loads.

    `exclusive` says that the file is a kernel's own library, where code that nobody expects is wrong as well.
    Otherwise such code is another's, and is passed over.
    """
    kinds = {module.pin.tokens is not None for module in expected}
    candidates = [_Shipped(code) for code in codes if code.is_ptx in kinds]
    entries = [_known_entries(module, candidates) for module in expected]
    claimed: list[list[_Shipped]] = [[] for _ in expected]
    strays = []
    for found in candidates:
        for index in (owners := _owners(found, expected, entries, exclusive)):
            claimed[index].append(found)
        if exclusive and not owners:
            strays.append(found)
    if exclusive:
        strays += _unaccounted(codes, candidates, expected)
    verdicts = [_verdict(m, copies, codes, exclusive) for m, copies in zip(expected, claimed, strict=True)]
    return verdicts + [_stray(found) for found in strays]


def _unaccounted(
    codes: Sequence[DeviceCode], judged: Sequence[_Shipped], expected: Sequence[Expected]
) -> Iterator[_Shipped]:
    """What no module's verdict covers: a further fatbin, or machine code for a further GPU."""
    covered = {(found.code.group, found.code.arch) for found in judged}
    groups = {group for group, _ in covered}
    fresh = [module.machine_code for module in expected]
    for found in (_Shipped(code) for code in codes if (code.group, code.arch) not in covered):
        may_be_fresh = found.code.is_ptx or any(known is None or found.sha256 in known for known in fresh)
        if found.code.group not in groups or not may_be_fresh:
            yield found


def _known_entries(module: Expected, candidates: Sequence[_Shipped]) -> frozenset[str]:
    if module.text is not None:
        return _entry_names(module.text)
    # The pins name no entries, but a right copy does.
    return next((found.entries for found in candidates if found.equals(module.pin)), frozenset())


def _owners(
    found: _Shipped, expected: Sequence[Expected], entries: Sequence[frozenset[str]], exclusive: bool
) -> list[int]:
    """The modules that this is a copy of, be it right or stale: by its name, or else by its entries."""
    code, pins = found.code, [module.pin for module in expected]
    label = _plain(code.label)
    labels = (label, re.sub(r"_sm_\d+[af]?$", "", label))
    same_kind = [index for index, pin in enumerate(pins) if bool(pin.tokens) == code.is_ptx]
    named = [index for index in same_kind if _plain(pins[index].name) in labels]
    sharing = [index for index in same_kind if found.entries & entries[index]]
    maybe = named or sharing or ([] if found.entries else same_kind)
    if equal := [index for index in maybe if found.equals(pins[index])]:
        return equal
    is_only_module = exclusive and len({pin.name for pin in pins}) == 1
    related = named or sharing or (same_kind if is_only_module else [])
    return [index for index in related if pins[index].arch == code.arch] or related[:1]


def _verdict(
    module: Expected, copies: Sequence[_Shipped], codes: Sequence[DeviceCode], exclusive: bool
) -> ModuleVerdict:
    pin = module.pin
    details: list[str] = []
    broken: list[str] = []
    for found in copies:
        if not found.equals(pin):
            details += _difference(module, found)
        elif exclusive and pin.tokens and module.machine_code is not None:
            # A GPU runs the machine code, which a flag of ptxas changes while the PTX stays.
            cubins = (c for c in codes if (c.group, c.arch, c.is_ptx) == (found.code.group, pin.arch, False))
            if any(_Shipped(cubin).sha256 not in module.machine_code for cubin in cubins):
                details.append("its PTX is right, and its machine code is not that of a fresh build")
        if found.code.is_ptx:
            broken += _broken_rules(module.rules, ptx.lines(found.code.read()))
    return ModuleVerdict(
        name=pin.name,
        arch=pin.arch,
        result="MISMATCH" if details else "OK" if copies else "ABSENT",
        expected_md5=pin.md5,
        found_md5=tuple(found.md5 for found in copies),
        details=tuple(details),
        broken_rules=tuple(dict.fromkeys(broken)),
    )


def _stray(found: _Shipped) -> ModuleVerdict:
    return ModuleVerdict(
        name=found.code.label or min(found.entries, default="unnamed"),
        arch=found.code.arch,
        result="MISMATCH",
        expected_md5="",
        found_md5=(found.md5,),
        details=("no source of this kernel compiles to it",),
    )


def _difference(module: Expected, found: _Shipped) -> Iterator[str]:
    origin = "the pin" if module.text is None and module.machine_code is None else "a fresh build"
    yield f"the copy with md5 {found.md5} differs from {origin} (md5 {module.pin.md5})"
    if module.text is None:
        return
    fresh, shipped = ptx.lines(module.text), ptx.lines(found.code.read())
    first = next((n for n, (a, b) in enumerate(zip_longest(fresh, shipped)) if a != b), 0)
    # Only a window is compared: difflib is quadratic, and registers are renumbered from here on anyway.
    start = max(first - _CONTEXT, 0)
    old, new = ([line.decode(errors="replace") for line in s[start : first + 100]] for s in (fresh, shipped))
    yield f"first at line {first + 1} of its code (- fresh build, + found):"
    for line in islice(difflib.unified_diff(old, new, n=_CONTEXT, lineterm=""), 3, 3 + _DIFF_LINES):
        yield "  ..." if line.startswith("@@") else f"  {line[:_WIDTH]}"


def _broken_rules(rules: Mapping[str, TokenRule], code: list[bytes]) -> Iterator[str]:
    for token, rule in rules.items():
        count = ptx.count(code, token)
        if count < rule.least:
            yield f"expected at least {rule.least} of {token}, found {count}"
        if rule.max is not None and count > rule.max:
            yield f"expected at most {rule.max} of {token}, found {count}"


def _entry_names(text: bytes) -> frozenset[str]:
    return frozenset(_BUILD_HASH.sub(r"\1\2", name) for name in ptx.entries(text))


def _plain(name: str) -> str:
    """As a C header's name gives it back."""
    return re.sub(r"\W", "_", name).lower()
