"""What must hold of each reader, whatever the bytes. An exception that leaves one of these is a finding."""

import contextlib
import hashlib
import posixpath
import re
from collections.abc import Sequence
from dataclasses import asdict

import msgspec

from imagegate import reference
from imagegate.binary.cuda import ptx
from imagegate.binary.cuda.fatbin import DamagedError
from imagegate.binary.cuda.ptx_header import read_header, write_header
from imagegate.binary.cuda.ptx_scan import scan
from imagegate.binary.cuda.ptx_summary import summarize
from imagegate.binary.elf import dynamic
from imagegate.binary.elf.layout import ElfError
from imagegate.config.reading import checksums
from imagegate.errors import BadInput
from imagegate.image.build.dockerfile import parser, strict_shell
from imagegate.kernels import gpus, headers
from imagegate.overlay.diffs import placing, reader, series, unified
from imagegate.overlay.document import Document, Unfit
from imagegate.overlay.edits.changes import Overlap, render
from imagegate.verify.checks.script.probes import results_file
from imagegate.verify.checks.serving.probes.replies import Reply, read_reply
from imagegate.verify.judging.findings import judge_answer
from imagegate.verify.probes import listed, web

# Parts an input of `diff_round_trip` into a file before and after.
SEPARATOR = b"\0"


def dockerfile(data: bytes) -> None:
    """Any text splits into instructions that do not overlap, and making its steps strict changes no other."""
    parsed = parser.parse(data.decode(errors="replace"))
    assert "scratch" not in parsed.images({})
    lines = [number for instruction in parsed.instructions for number in instruction.lines]
    assert lines == sorted(set(lines))
    before, after = (
        [str(each) if each.keyword != "RUN" else "" for each in file.instructions]
        for file in (parsed, strict_shell.strict(parsed))
    )
    assert before == after


def device_code(data: bytes) -> None:
    """A file is read or called damaged, and what is listed of a module is true of the bytes that are dumped."""
    with contextlib.suppress(DamagedError):
        codes = scan(data, "FC_PTX_")
        for code in codes:
            summary, dumped = summarize(code, ["ld.global"]), code.read()
            assert (summary.bytes, summary.md5) == (len(dumped), hashlib.md5(dumped).hexdigest())
            msgspec.json.encode(summary)
            if code.is_ptx:
                ptx.token_hash(dumped)
                assert summary.lines == len(re.findall(rb".*\n|.+", dumped))
        list(gpus.problems(codes, ["sm_80", "sm_90a"], "550"))


def script_results(data: bytes) -> None:
    """Reading never raises, the host takes all that was understood, and both judge it alike."""
    results = results_file.parse(data)
    said = {
        "summary": results.summary,
        "problems": [] if results.passed else ["no"],
        "outputs": results.outputs,
    }
    finding = judge_answer({**said, "measurements": results.measurements}, "")
    assert finding.conclusive and (finding.result == "failed") == results.says_no
    assert msgspec.json.decode(msgspec.json.encode(finding), type=type(finding)) == finding


def server_reply(data: bytes) -> None:
    """Reading never raises, the host takes the result, and it is the same wherever a stream's pieces are cut."""
    whole, in_bytes = [(0.0, data)], [(0.0, data[n : n + 1]) for n in range(len(data))]
    assert list(web.events(whole)) == list(web.events(in_bytes))
    for is_stream in (False, True):
        reply = read_reply(web.Response(200, is_stream, whole), is_stream)
        assert reply.problem or reply.finish
        assert msgspec.convert(asdict(reply), Reply) == reply


def header(data: bytes) -> None:
    """Any bytes survive a header, and so does whatever is read from one."""
    assert list(read_header(write_header({"CODE": data}))) == [("CODE", data)]
    with contextlib.suppress(DamagedError):
        strings = dict(read_header(data))
        assert dict(read_header(write_header(strings))) == strings
    device_code(data)


def diff(data: bytes) -> None:
    """A diff is refused with one of its lines, or each hunk finds a place in the very lines that it quotes."""
    text = data.decode(errors="surrogateescape")
    try:
        diffs = reader.parse(text)
    except reader.Malformed as error:
        assert 1 <= error.line <= text.count("\n") + 2
        return
    for file in diffs:
        assert file.hunks or file.is_whole or file.unreadable or file.executable is not None
        with contextlib.suppress(Unfit):
            series.whole_file(series.Series((file, file)), "f", b"a\nb\n", None)
    for hunk in (hunk for file in diffs for hunk in file.hunks):
        before, after = ("".join(hunk.side(mark)) for mark in "-+")
        assert _patched(before, [hunk]) == after


def diff_round_trip(data: bytes) -> None:
    """A written diff, read and applied, gives the new file or a refusal. It never gives a third file."""
    text = data.decode(errors="replace").replace("\r", "")
    before, after, *_ = (*text.split(SEPARATOR.decode()), "")
    if before != after:
        (file,) = reader.parse(unified.unified_diff({"f": before.encode()}, {"f": after.encode()}))
        if not any(_looks_applied(hunk, before) for hunk in file.hunks):
            assert _patched(before, file.hunks) in (after, None)


def _looks_applied(hunk: unified.Hunk, text: str) -> bool:
    """Where a hunk's result stands at a line that it names, no reader can tell that it is still to do."""
    lines, result = re.findall(r".*\n|.+", text), hunk.side("+")
    starts = (hunk.old_start - 1, hunk.new_start - 1)
    return bool(result) and any(lines[start : start + len(result)] == result for start in starts)


def _patched(text: str, hunks: Sequence[unified.Hunk]) -> str | None:
    with contextlib.suppress(Unfit, Overlap):
        sites = placing.place(hunks, Document(text, is_python=False), "generated")
        if all(sites):
            return render(text, [("diff", change) for site in sites if site for change in site.changes])
    return None


def checksum_list(data: bytes) -> None:
    """A list names files inside its folder, or has a fault. It never agrees with an empty folder."""
    manifest = checksums.parse(data)
    assert manifest.compare({})
    assert len(manifest.compare(manifest.hashes)) == len(manifest.faults)
    for file, digest in manifest.hashes.items():
        assert posixpath.normpath(f"/folder/{file}") == f"/folder/{file}" and "\0" not in file
        assert re.fullmatch("[0-9a-f]{64}", digest)
    # The reader that runs in images may not miss a module that this one finds.
    in_image = {posixpath.normpath(name) for name in listed.library_names(data)}
    assert {file for file in manifest.hashes if re.fullmatch(r"\w+\.so", file)} <= in_image or manifest.faults


def dependency_list(data: bytes) -> None:
    """A compiler's dependency list gives absolute paths, or is refused."""
    with contextlib.suppress(BadInput):
        assert all(path.startswith("/") for path in headers.outside_headers("a.cu", data))


def image_reference(data: bytes) -> None:
    """A reference is refused, or is written as one word that reads back the same."""
    try:
        parsed = reference.Reference.parse(data.decode(errors="surrogateescape"))
    except BadInput:
        return
    assert re.fullmatch(r"[\w\[][\w.:/@\[\]-]*", str(parsed), re.ASCII)
    assert reference.Reference.parse(str(parsed)) == parsed


def library(data: bytes) -> None:
    """An ELF file is read or refused, and what was read survives the cache."""
    try:
        parsed = dynamic.parse(data)
    except ElfError:
        return
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(parsed), type=dynamic.Elf) == parsed
