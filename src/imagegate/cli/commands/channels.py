"""`promote`, `rollback`, `reject`, `waive`, `dismiss` and `prune`: decisions about images."""

from __future__ import annotations

from collections.abc import Sequence

from imagegate import console
from imagegate.cli.command import command, listed, required
from imagegate.report.terminal import channels
from imagegate.workflows.released import decide
from imagegate.workflows.released import prune as pruning

_TAG = "The image's version tag, or a channel that holds it."
_REASON = "Why. It is shown wherever the image is."
_STAGE_HELP = {
    "tag": f"{_TAG} Default: the working tree's image.",
    "enable": "For the working tree's image: an overlay that is switched on. May be repeated.",
    "reason": _REASON,
}


@command(
    "invoke promote --variant=cpu --tag=v1.2 --to=stable",
    tag=_TAG,
    to="The channel.",
    reinstate="Take an image that was rolled back from this channel, or a new build of rejected inputs.",
    allow_older="Take an image that is older than the one in the channel.",
    policy_commit="Judge by the pins, stages and channel terms of this commit. Keys are today's.",
    accept_change="Take a difference from the channel's release in this stage or measurement. May be repeated.",
    reason="Why, for the history. --accept-change needs it.",
)
def promote(
    variant: str = "",
    tag: str = "",
    digest: str = "",
    to: str = "",
    reinstate: bool = False,
    allow_older: bool = False,
    policy_commit: str = "",
    allow_dirty: bool = False,
    accept_change: Sequence[str] = (),
    reason: str = "",
    dry: bool = False,
) -> decide.ChannelMoved:
    """Ask the gate and, if it agrees, move the channel's tag to the image."""
    overrides = decide.Overrides(
        reinstate=reinstate,
        allow_older=allow_older,
        allow_dirty=allow_dirty,
        policy_commit=policy_commit,
        accepted_changes=tuple(accept_change),
        reason=reason,
    )
    result = decide.promote(variant, tag, digest, required("to", to), overrides, dry)
    channels.print_move(result.outcome)
    return result


@command(
    'invoke rollback --variant=cpu --channel=stable --reason="latency doubled"',
    channel="The channel.",
    digest="Go back to this earlier release of the channel. It takes this to go back a second time.",
    reason="Why, for the history.",
)
def rollback(
    variant: str = "", channel: str = "", digest: str = "", reason: str = "", dry: bool = False
) -> decide.ChannelMoved:
    """Return a channel to the release before. The withdrawn one comes back only by `promote --reinstate`."""
    result = decide.roll_back(variant, required("channel", channel), digest, reason, dry)
    channels.print_move(result.outcome)
    return result


@command(
    'invoke reject --variant=cpu --tag=v1.2 --reason="wrong answers past 32k tokens"',
    tag=_TAG,
    reason=_REASON,
)
def reject(
    variant: str = "", tag: str = "", digest: str = "", reason: str = "", dry: bool = False
) -> decide.Rejected:
    """Ban an image, and new builds of its inputs. A channel that holds it still needs a rollback."""
    result = decide.reject(variant, tag, digest, required("reason", reason), dry)
    console.say(f"{'Would reject' if dry else 'Rejected'} {result.variant} {result.digest}")
    for channel in result.channels:
        console.warn(
            f"{channel} still holds it. Run: invoke rollback --variant={result.variant} --channel={channel}"
        )
    return result


@command(
    'invoke waive --variant=cuda --tag=v1.2 --stage=model-gpu --reason="lab is down" --expires=3d',
    **_STAGE_HELP,
    stage="The one stage to excuse.",
    expires="A duration such as 12h or 7d, or a date.",
)
def waive(
    variant: str = "",
    tag: str = "",
    digest: str = "",
    stage: str = "",
    reason: str = "",
    expires: str = "",
    enable: Sequence[str] = (),
    dry: bool = False,
) -> decide.StageAnswered:
    """Excuse one stage of one image, and any failure of it that is known now, until the waiver expires."""
    given = required("stage", stage), required("reason", reason), required("expires", expires)
    result = decide.answer_for_stage(variant, tag, digest, *given, listed(enable), dry)
    headline = (
        f"{'Would waive' if dry else 'Waived'} {stage} until {result.expires:%F %R %Z} for {result.variant}"
    )
    channels.print_answer(headline, result.digest, result.image_id, result.answered)
    return result


@command(
    'invoke dismiss --variant=cpu --tag=v1.2 --stage=accuracy --reason="the disk of the lab was full"',
    **_STAGE_HELP,
    stage="The stage that failed.",
)
def dismiss(
    variant: str = "",
    tag: str = "",
    digest: str = "",
    stage: str = "",
    reason: str = "",
    enable: Sequence[str] = (),
    dry: bool = False,
) -> decide.StageAnswered:
    """Sign that a stage's failures so far were the check's or the machine's fault. A pass is still needed."""
    given = required("stage", stage), required("reason", reason), None
    result = decide.answer_for_stage(variant, tag, digest, *given, listed(enable), dry)
    headline = f"{'Would dismiss' if dry else 'Dismissed'} these failures of {result.variant}"
    channels.print_answer(headline, result.digest, result.image_id, result.answered)
    return result


@command(
    "invoke prune --variant=cpu --keep=5 --older-than=30d",
    keep="How many earlier releases each channel can still roll back to. As many of the newest pushes stay.",
    older_than="Leave what was pushed within this time, such as 30d.",
)
def prune(variant: str = "", keep: str = "", older_than: str = "", dry: bool = False) -> pruning.Pruned:
    """Delete old builds, their controls and their passes from the registry. Bad news and history stay."""
    result = pruning.prune(variant, required("keep", keep), older_than, dry)
    if result.rows:
        console.table(["repository", "digest", "tags"], result.rows)
    freed = f"The registry's garbage collection can then free {console.size(result.bytes)}."
    console.say(
        f"{'Would remove' if dry else 'Removed'} {len(result.removed)} builds. {freed if result.removed else ''}"
    )
    return result
