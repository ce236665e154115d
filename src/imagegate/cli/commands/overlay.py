"""`overlay`: one overlay on a folder of files, with no engine."""

from imagegate.cli.command import Fields, command, required


@command(
    example="imagegate overlay --name=gdn-stability --source-root=site-packages --output-root=patched",
    help={
        "name": "A folder of overlays/, or the path of any folder with an overlay.yaml.",
        "source_root": "The folder that holds the packages, such as site-packages. It is only read.",
        "output_root": "Where the overlay's files go, at the same paths. --dry needs none.",
        "enabled": "Apply an overlay that is off by default.",
        "pins": "A pin file that the files must agree with, before and after.",
    },
)
def overlay(
    name: str = "",
    source_root: str = "",
    output_root: str = "",
    enabled: bool = False,
    pins: str = "",
    dry: bool = False,
) -> Fields:
    """Apply one overlay to a folder of files. With --dry, print its diff."""
    from pathlib import Path

    from imagegate import console
    from imagegate.host.blobs import hash_of
    from imagegate.overlay import folders
    from imagegate.overlay.diffs.unified import unified_diff
    from imagegate.overlay.outcome import edit_fields
    from imagegate.overlay.pinned import changed_modes

    pins_path = Path(pins).expanduser() if pins else None
    source = folders.with_pinned_litter(folders.find_overlay(required("name", name)), pins_path)
    root = Path(required("source-root", source_root)).expanduser()
    output = Path(required("output-root", output_root)).expanduser() if output_root or not dry else None
    if output:
        folders.check_output(output, root, source, source.paths())
    base = folders.read_files(root, source.paths())
    is_on = enabled or source.definition.enabled
    outcome = folders.run_overlay(source, base, is_on, pins_path)
    new = folders.unwritten(output, outcome.contents) if output else {}
    fields = {
        **edit_fields(outcome.reports),
        "enabled": is_on,
        "files": {path: hash_of(data) for path, data in outcome.contents.items() if data is not None},
        "deleted": [
            path for path, data in outcome.contents.items() if data is None and base[path] is not None
        ],
    }
    if not is_on:
        console.note(
            f"{source.name} is off by default, so its files stay as they are. Add --enabled to apply it."
        )
    elif all(report.skipped for report in outcome.reports):
        console.warn(f"every edit of {source.name} is optional, and none found anything in {root}")
    if dry or output is None:
        diff = unified_diff(base, outcome.contents) + "".join(
            f"{path} gets the mode {'755' if bit else '644'}\n"
            for path, bit in changed_modes(outcome).items()
        )
        console.say(diff.removesuffix("\n")) if diff else console.note("No file would change.")
        return {**fields, "diff": diff}
    folders.write_files(output, new, root, outcome)
    rows = [(r.id, r.state, r.matches, r.file) for r in outcome.reports if not r.skipped]
    if rows:
        console.table(["edit", "state", "matches", "file"], rows)
    console.say(f"Wrote {len(new)} file{'s' * (len(new) != 1)} to {output}")
    return fields
