"""`overlays/<name>/overlay.yaml`."""

from collections import Counter
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from imagegate.config.schema import Format, Name, Settings, Sha256, VariableName, doc

Text = Annotated[str, Meta(min_length=1)]
Texts = Text | Annotated[tuple[Text, ...], Meta(min_length=1)]


def several(value: str | tuple[str, ...] | None) -> tuple[str, ...]:
    """Returns the items of a key that takes one text or a list."""
    return (value,) if isinstance(value, str) else value or ()


class Count(Settings, frozen=True, kw_only=True):
    """How many places an edit may find in each file."""

    min: Annotated[int, Meta(ge=0), doc("The fewest.")] = 1
    max: Annotated[Annotated[int, Meta(ge=1)] | None, doc("The most. Left out: no limit.")] = None

    def __post_init__(self) -> None:
        if self.max is not None and self.max < self.min:
            raise ValueError(f"no count is at least {self.min} and at most {self.max}\nSwap the two.")

    def __contains__(self, number: int) -> bool:
        return self.min <= number and (self.max is None or number <= self.max)

    def __str__(self) -> str:
        if self.max is None:
            return f"at least {self.min}"
        return str(self.min) if self.min == self.max else f"{self.min} to {self.max}"


class BaseEdit(Settings, frozen=True, kw_only=True, tag_field="kind"):
    """The keys that every kind of edit has."""

    id: Annotated[Name, doc("What reports and pins call it.")]
    file: Annotated[
        Texts | None, doc("A path as Python imports it (`demo/core.py`), an absolute one, or a list.")
    ] = None
    optional: Annotated[bool, doc("Pass over each file that is absent or holds no match.")] = False
    may_lack: Annotated[
        Literal["some", "all"] | None,
        doc("The base may lack some or all of the files. Each one that it has must match."),
    ] = None


class PlacedEdit(BaseEdit, frozen=True, kw_only=True):
    """An edit that looks for its places in a file."""

    usual_count: ClassVar[Count] = Count()

    inside: Annotated[
        Texts | None, doc("Look only in this function, class or `Class.method`. Takes `*`, and a list.")
    ] = None
    count: Annotated[
        Annotated[int, Meta(ge=1)] | Count | None,
        doc("Places in each file. Default: one for `match` and `find`, at least one for the rest."),
    ] = None

    @property
    def expected(self) -> Count:
        """Returns how many places the edit may find in each file."""
        if isinstance(self.count, int):
            return Count(min=self.count, max=self.count)
        return self.count or self.usual_count


class Rewrite(PlacedEdit, frozen=True, kw_only=True, tag="match"):
    """Rewrite Python code by its syntax."""

    usual_count: ClassVar[Count] = Count(max=1)

    match: Annotated[Text, doc("Code in which `$NAME` stands for one node, and `$$$NAME` for any number.")]
    rewrite: Annotated[str, doc("What takes its place, with the same placeholders.")]


class Replace(PlacedEdit, frozen=True, kw_only=True, tag="find"):
    """Replace text, in a file of any kind."""

    usual_count: ClassVar[Count] = Count(max=1)

    find: Annotated[Text, doc("The text. In Python: whole words, outside comments and strings.")]
    replace: Annotated[str, doc("What takes its place.")]
    plain: Annotated[bool, doc("Look in comments, strings and parts of words too.")] = False

    def __post_init__(self) -> None:
        if self.find == self.replace:
            raise ValueError("`find` and `replace` are the same\nChange `replace`.")


class AddImport(BaseEdit, frozen=True, kw_only=True, tag="add_import"):
    """Add an import after those that open the file."""

    add_import: Annotated[Text, doc("One import statement.")]


class WrapCalls(PlacedEdit, frozen=True, kw_only=True, tag="wrap_calls", rename={"wrapper": "with"}):
    """Turn `f(args)` into `WITH(f)(args)`."""

    wrap_calls: Annotated[Text, doc("The name called, or the end of a dotted one.")]
    wrapper: Annotated[Text, doc('An expression, such as `trace.span` or `trace.span("topk")`.')]


class WrapReturns(PlacedEdit, frozen=True, kw_only=True, tag="wrap_returns", rename={"wrapper": "with"}):
    """Turn each `return value` of a function into `return WITH(value)`."""

    wrap_returns: Annotated[Text, doc("A function or `Class.method`.")]
    wrapper: Annotated[Text, doc("An expression.")]


class Decorate(PlacedEdit, frozen=True, kw_only=True, tag="decorate", rename={"wrapper": "with"}):
    """Add the innermost decorator."""

    decorate: Annotated[Text, doc("A function, class or `Class.method`.")]
    wrapper: Annotated[Text, doc("The decorator, without its `@`.")]


class InsertBefore(PlacedEdit, frozen=True, kw_only=True, tag="insert_before"):
    """Add statements before the one that holds a match."""

    insert_before: Annotated[Text, doc("A pattern, as for `match`.")]
    code: Annotated[Text, doc("The statements. They may use the pattern's placeholders.")]


class InsertAfter(PlacedEdit, frozen=True, kw_only=True, tag="insert_after"):
    """Add statements after the one that holds a match."""

    insert_after: Annotated[Text, doc("A pattern, as for `match`.")]
    code: Annotated[Text, doc("The statements. They may use the pattern's placeholders.")]


class Clamp(PlacedEdit, frozen=True, kw_only=True, tag="clamp"):
    """Keep a torch tensor within bounds: add a clamp, tighten a looser one, or accept one that is there."""

    clamp: Annotated[Texts, doc("Patterns. The tensor is `$VALUE`, or else the whole match.")]
    comes_from: Annotated[
        dict[VariableName, Texts],
        doc("For a placeholder, the names (with `*`) that it must hold, through locals, casts and views."),
    ] = {}
    in_loop: Annotated[bool, doc("Look only in the bodies of loops.")] = False
    min: Annotated[float | None, doc("The lower bound.")] = None
    max: Annotated[float | None, doc("The upper bound.")] = None
    float32: Annotated[bool, doc("Also take the tensor to float32, unless it is that wide already.")] = False

    def __post_init__(self) -> None:
        bounds = [bound for bound in (self.min, self.max) if bound is not None]
        if not bounds or bounds != sorted(bounds) or float("inf") in map(abs, bounds):
            raise ValueError("the clamp has no usable bounds\nSet a finite `min`, a larger `max`, or both.")


class Diff(BaseEdit, frozen=True, kw_only=True, tag="diff"):
    """Apply a unified diff. Its context must match exactly, as for `git apply`. `file` renames or picks files."""

    diff: Annotated[
        Text,
        doc(
            "A file in the overlay's folder, or a folder of patches: in its `series` file's order, or by name."
        ),
    ]
    strip: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        doc("Leading folders to drop. Default: git's prefixes, such as `a/` and `b/`."),
    ] = None
    into: Annotated[
        Text | None, doc("The folder that the diff's paths start from: as Python imports it, or absolute.")
    ] = None
    exclude: Annotated[
        Texts | None, doc("Files or folders of the diff to go without, such as `tests/*`. Takes a list.")
    ] = None


class Run(BaseEdit, frozen=True, kw_only=True, tag="run"):
    """Run a script in the image, as root and with no network. What it changes is pinned."""

    run: Annotated[
        Texts, doc("The command as a list, or a line for `sh -e`. It starts in the overlay's folder.")
    ]
    timeout: Annotated[float, Meta(gt=0, le=86400), doc("Seconds after which it is stopped.")] = 900

    def __post_init__(self) -> None:
        if self.file or self.may_lack:
            raise ValueError("a script chooses its own files\nRemove `file` and `may_lack`.")

    @property
    def argv(self) -> tuple[str, ...]:
        """Returns the program and its arguments."""
        return ("/bin/sh", "-ec", self.run) if isinstance(self.run, str) else self.run


class Copy(BaseEdit, frozen=True, kw_only=True, tag="copy"):
    """Add or replace a file, or every file of a folder."""

    copy: Annotated[Text, doc("A file or folder in the overlay's folder.")]


class Delete(BaseEdit, frozen=True, kw_only=True, tag="delete"):
    """Remove a file."""

    delete: Annotated[bool, doc("`true`.")]

    def __post_init__(self) -> None:
        if not self.delete:
            raise ValueError("`delete: false` does nothing\nRemove the edit.")


class Wheel(BaseEdit, frozen=True, kw_only=True, tag="wheel"):
    """Unpack a wheel where Python imports from, or into the folder `file`. No dependency comes with it."""

    wheel: Annotated[Text, doc("`name==version`, fetched with pip, or a `.whl` in the overlay's folder.")]
    sha256: Annotated[Sha256, doc("The wheel's hash.")]
    python: Annotated[Text, doc("The image's Python version, by which pip picks the wheel.")] = "3.11"
    machine: Annotated[Text, doc("The image's processor, likewise.")] = "x86_64"


class Prebuilt(BaseEdit, frozen=True, kw_only=True, tag="prebuilt"):
    """Copy prebuilt files into the folder `file`. They must agree with their `SHA256SUMS` both ways."""

    prebuilt: Annotated[Text, doc("A folder in the overlay's folder.")]


InPlaceEdit = (
    Rewrite | Replace | AddImport | WrapCalls | WrapReturns | Decorate | InsertBefore | InsertAfter | Clamp
)


class Alternatives(BaseEdit, frozen=True, kw_only=True, tag="alternatives"):
    """One edit, spelt for several versions of a package. The pins record which spelling applied."""

    alternatives: Annotated[
        tuple[InPlaceEdit, ...],
        Meta(min_length=1),
        doc("Edits, each with an `id` and no `file`. The first that finds anything is taken."),
    ]

    def __post_init__(self) -> None:
        for edit in self.alternatives:
            if edit.file or edit.optional or edit.may_lack:
                raise ValueError(
                    f"the alternative '{edit.id}' sets `file`, `optional` or `may_lack`\n"
                    "Set these beside `alternatives`."
                )


Edit = InPlaceEdit | Alternatives | Diff | Run | Copy | Delete | Wheel | Prebuilt


class Overlay(Settings, frozen=True, kw_only=True):
    """Changes to a base's files. Unless a script stands between them, all edits look at the same files."""

    format: Format = 1
    description: Annotated[str, doc("What it is for.")] = ""
    enabled: Annotated[bool, doc("With `false`, it takes `--enable=NAME` to switch it on.")] = True
    diagnostic: Annotated[bool, doc("Only rehearsal channels take an image that has it on.")] = False
    proved_by: Annotated[Name | None, doc("A stage that must fail on the image without this overlay.")] = None
    proves: Annotated[
        Literal["edits", "files"],
        doc(
            "With `files`, the control of `proved_by` lacks the overlay's new files too, and not only its edits."
        ),
    ] = "edits"
    keeps: Annotated[
        tuple[Text, ...], doc("Names that neither this overlay nor a later one may remove from its files.")
    ] = ()
    overrides: Annotated[
        tuple[Name, ...], doc("Earlier overlays whose edits this one undoes or replaces on purpose.")
    ] = ()
    follow_links: Annotated[
        bool | None,
        doc(
            "With `true`, an edit changes the file that a link leads to, for all who share it. "
            "With `false`, it replaces the link. Default: as pinned on this base, and else `false`."
        ),
    ] = None
    settings: Annotated[dict[VariableName, str], doc("Values that the edits use as `${name}`.")] = {}
    edits: Annotated[tuple[Edit, ...], Meta(min_length=1), doc("The changes.")]

    def __post_init__(self) -> None:
        if repeated := [id_ for id_, count in Counter(edit.id for edit in self.edits).items() if count > 1]:
            raise ValueError(f"two edits have the id '{repeated[0]}'\nRename one.")
