"""A CycloneDX 1.6 bill of materials: the base and its packages, the overlays, and the kernels."""

import re
import uuid
from collections.abc import Iterator, Mapping
from urllib.parse import quote

import imagegate
from imagegate.attest.records import Build, Patch
from imagegate.config.kernel_pins import KernelPin
from imagegate.config.pins import Pins

Component = dict[str, object]


def bill_of_materials(build: Build, pins: Pins) -> dict[str, object]:
    """Returns the CycloneDX document for a push."""
    components = [*_base(build), *_overlays(build), *map(_kernel, pins.kernels)]
    image = _component("container", "image", build.variant, build.digest, version=build.tag)
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": build.at,
            "tools": {
                "components": [{"type": "application", "name": "imagegate", "version": imagegate.__version__}]
            },
            "component": image,
        },
        "components": components,
        "dependencies": [{"ref": image["bom-ref"], "dependsOn": [part["bom-ref"] for part in components]}],
    }


def _component(kind: str, role: str, name: str, digest: str | None = None, **more: object) -> Component:
    hashes = {"hashes": [{"alg": "SHA-256", "content": digest.removeprefix("sha256:")}]} if digest else {}
    return {"type": kind, "bom-ref": f"{role}:{name}", "name": name, **hashes, **more}


def _properties(**values: object) -> list[dict[str, str]]:
    return [{"name": f"imagegate:{name}", "value": str(value)} for name, value in values.items() if value]


def _base(build: Build) -> Iterator[Component]:
    if build.base is None:
        return
    yield _component("container", "base", build.base.pinned, build.base.id)
    yield from _packages(build.base.packages, "")
    for platform, base in build.other_bases.items():
        yield from _packages(dict(base.packages.items() - build.base.packages.items()), platform)


def _packages(packages: Mapping[str, str], platform: str) -> Iterator[Component]:
    """`platform` is given for those that the first platform lacks."""
    for key, version in sorted(packages.items()):
        kind, _, name = key.partition("/")
        # A system package's URL must name its distribution, which the base's record does not.
        project = re.sub(r"[-_.]+", "-", name).lower()
        purl = {"purl": f"pkg:pypi/{quote(project)}@{quote(version, safe='')}"} if kind == "pypi" else {}
        role, properties = ":".join(filter(None, [platform, kind])), _properties(kind=kind, platform=platform)
        yield _component("library", role, name, None, version=version, properties=properties, **purl)


def _overlays(build: Build) -> Iterator[Component]:
    files: dict[str, list[Patch]] = {}
    for patch in build.patches:
        for overlay in patch.overlays:
            files.setdefault(overlay, []).append(patch)
    for overlay, patches in files.items():
        parts = [
            _component(
                "file",
                f"overlay:{overlay}",
                patch.path,
                patch.after,
                properties=_properties(before=patch.before, deleted=patch.after is None),
            )
            for patch in patches
        ]
        yield _component(
            "library", "overlay", overlay, properties=_properties(role="overlay"), components=parts
        )


def _kernel(kernel: KernelPin) -> Component:
    role = f"kernel:{kernel.name}"
    sources = [_component("file", role, path, digest) for path, digest in kernel.sources.items()]
    modules = [
        _component(
            "file",
            role,
            f"{module.name} ({module.arch})",
            module.sha256,
            properties=_properties(md5=module.md5),
        )
        for module in kernel.modules
    ]
    properties = _properties(role="kernel", library=kernel.library, toolchain=kernel.toolchain)
    return _component(
        "library", "kernel", kernel.name, properties=properties, components=[*sources, *modules]
    )
