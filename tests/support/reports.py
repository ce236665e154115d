"""Reports of releases that no small image gives: every state of a stage, and text that tries to be markup."""

from datetime import datetime, timedelta, timezone

from imagegate.attest.records import Commit, Patch
from imagegate.channels.events import ChannelStatus, Event
from imagegate.config.kernel_pins import KernelPin, ModulePin
from imagegate.config.pins import BasePin, Pins
from imagegate.errors import Reason
from imagegate.hashing import sha256
from imagegate.overlay.diffs.unified import unified_diff
from imagegate.report.overview import Overview
from imagegate.report.stage_results import StageResult
from imagegate.report.verdict import ChannelView, pushed_verdict
from imagegate.verify.evidence import Evidence, Measurement

NOW = datetime(2026, 3, 1, 12, tzinfo=timezone.utc)
DIGEST, OTHER = (f"sha256:{sha256(name)}" for name in (b"this", b"other"))
MARKUP = (
    "</pre></title><script>document.title=1</script><img src=x> \"' &amp; ]]> {{7*7}} "
    "| *a* _b_ `c` ``` [d](e) ![f](g) ~~h~~ \\"
)


def evidence(stage="files", result="passed", **more):
    fields = {"definition": "d", "summary": "all well", "finished": NOW, "seconds": 1.5, **more}
    return Evidence(variant="mini", stage=stage, image=DIGEST, pins="p", result=result, **fields)


def stage(name, state="passed", note="", **more):
    found = evidence(name, state if state in ("failed", "not-run") else "passed", **more)
    return StageResult(name, state, found.summary, note, found, "ci")


def event(action="promotion", digest=DIGEST, **more):
    fields = {"at": NOW, "by": "ci", "key": "ci", "standing": "trusted", **more}
    return Event("mini", action, digest, **fields)


def patch(before, after, path="demo/core.py", **more):
    old, new = (None if text is None else text.encode() for text in (before, after))
    fields = {"overlays": ("fix",), "diff": unified_diff({path: old}, {path: new}), **more}
    hashes = [None if data is None else sha256(data) for data in (old, new)]
    return Patch(path=path, before=hashes[0], after=hashes[1], **fields)


def troubled_release(text="x"):
    """`text` stands in every field that a script, a commit or a stranger's record can fill."""
    errors = (
        Measurement(name=f"error {text}", value=1e-6, max=1e-4),
        Measurement(name="large error", value=3.3, max=1e-4),
        Measurement(name="error on repeated keys", value="nan", max=1e-4),
        Measurement(name="no error", value=0, max=1e-2),
    )
    timings = (
        Measurement(name="speed-up at 1 x 256", value=4, min=2, unit="x"),
        Measurement(name="speed-up at 4096 x 160", value=1, min=2, unit="x"),
        Measurement(name="start-up", value=12.5, unit=f"s {text}"),
        Measurement(name="launches", value=8, min=8, max=8),
        Measurement(name="card", value=text),
    )
    log = "".join(f"line {number}\n" for number in range(60)) + f"\x1b[31mred\x1b[0m \0\u202e\uffff\n{text}\n"
    stages = (
        stage("files", summary=text, device=text),
        stage("gdn", "failed", summary=f"wrong {text}\nand more", log=log, measurements=errors),
        stage("moe", "waived", f"waived: {text}", measurements=timings),
        stage("imports", "stale", "The check has changed since it passed."),
        stage("gpu", "not-run", summary="no GPU"),
        StageResult(f"odd {text}", "untrusted", f"signed by {text}"),
    )
    release = event(channel="dev", tag="v2", by=text)
    older = [
        event(digest=OTHER, channel="dev", tag=f"v1.{n}", at=NOW - timedelta(days=9 - n))
        for n in range(8, 0, -1)
    ]
    channels = (
        ChannelView(
            ChannelStatus(
                "mini", "dev", "released", digest=DIGEST, tag="v2", release=release, warnings=[text]
            ),
            "here",
        ),
        ChannelView(ChannelStatus("mini", "stable"), "held", (Reason("failed", "gdn", text, text),)),
    )
    module = ModulePin(name="gdn_decode", arch="sm_90", md5=DIGEST[7:39], sha256=OTHER[7:])
    kernel = KernelPin(
        name="gdn_decode",
        library=text,
        toolchain="nvcc",
        compiler="",
        flags="",
        sources={},
        modules=(module,),
    )
    return Overview(
        variant="mini",
        digest=DIGEST,
        verdict=pushed_verdict(stages, channels, ()),
        stages=stages,
        cautions=(f"careful {text}",),
        commit=Commit(id=OTHER[7:47], dirty=True, time=NOW),
        pins=Pins(format=1, variant="mini", base=BasePin(reference=text, digest=OTHER), kernels=(kernel,)),
        patches=(
            patch("LIMIT = 1\nKEPT = 1\n", f"LIMIT = {text}{'0' * 200}\nKEPT = 1\n", path=f"demo/{text}.py"),
            patch(None, "new\n", "demo/new.py"),
            patch("old\n", None, "demo/old.py"),
            patch(None, "\0", "demo/fast.so", diff="", omitted="binary"),
        ),
        written=NOW,
        is_pushed=True,
        tags=("v2",),
        reference=f"registry.example.com/team/mini@{DIGEST}",
        size=123_456_789,
        pushed=NOW,
        pushed_by=text,
        channels=channels,
        history=(event("waiver", stage="moe", reason=text, expires=NOW, standing="unknown"), release, *older),
    )
