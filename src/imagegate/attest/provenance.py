"""SLSA provenance, version 1: what an image was built from."""

import imagegate
from imagegate.attest.records import Build
from imagegate.config.pins import Pins
from imagegate.hashing import sha256

BUILD_TYPE = "https://imagegate.dev/build-type/v1"
BUILDER = "https://imagegate.dev/builder"


def provenance(build: Build, pins: Pins) -> dict[str, object]:
    """Returns the SLSA provenance predicate for a push."""
    pinned = pins.base
    base_id = build.base.id if build.base else None
    dependencies: list[dict[str, object]] = [
        {
            "name": "base",
            "digest": {"sha256": str(pinned.digest or pinned.id or base_id).removeprefix("sha256:")},
            "annotations": {"pinned": str(pinned), "image": base_id, "recipeHash": pinned.hash},
        },
        {"name": f"pins/{build.variant}.yaml", "digest": {"sha256": sha256(pins.to_yaml().encode())}},
    ]
    if commit := build.commit:
        where = {"uri": f"git+{commit.remote}"} if "://" in commit.remote else {}
        source = {"digest": {"gitCommit": commit.id}, "annotations": {"dirty": commit.dirty}}
        dependencies.append({"name": "source", **where, **source})
    return {
        "buildDefinition": {
            "buildType": BUILD_TYPE,
            "externalParameters": {"variant": build.variant, "enable": build.enabled, "tag": build.tag},
            "internalParameters": {"pins": pins.build_hash(build.enabled), "standIn": pinned.stand_in},
            "resolvedDependencies": dependencies,
        },
        "runDetails": {
            "builder": {"id": BUILDER, "version": {"imagegate": imagegate.__version__}},
            "metadata": {"finishedOn": build.at},
        },
    }
