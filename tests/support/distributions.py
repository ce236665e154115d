"""Small Python distributions, as installed files and as wheels."""

import base64
import hashlib
import io
import zipfile


def distribution(name, version, files=None, needs=(), tag="py3-none-any"):
    """Its files by their paths in a site folder. Without `files`, it has one package of its own name."""
    info = f"{name}-{version}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {need}" for need in needs)]
    texts = {
        **(files or {f"{name}/__init__.py": f"VERSION = '{version}'\n"}),
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers, "", "Requires-Dist: prose\n"]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    contents = {path: text if isinstance(text, bytes) else text.encode() for path, text in texts.items()}
    rows = [f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in contents.items()]
    return {**contents, f"{info}/RECORD": "".join([*rows, f"{info}/RECORD,,\n"]).encode()}


def wheel(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, data in files.items():
            archive.writestr(zipfile.ZipInfo(path), data)
    return packed.getvalue()


def below(folder, *distributions):
    return {f"{folder}/{path}": data for files in distributions for path, data in files.items()}


def _digest(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
