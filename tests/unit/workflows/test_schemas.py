import json

import jsonschema
import pytest
import yaml

from imagegate.config.reading import yaml_file
from imagegate.errors import BadInput
from imagegate.workflows.init import schemas
from tests.support.workspace import PROJECT

KINDS = {kind.name: kind for kind in schemas.KINDS}
SHIPPED = [(kind.name, path) for kind in schemas.KINDS for path in sorted(PROJECT.glob(kind.pattern))]


def validator(name):
    return jsonschema.Draft7Validator(schemas.schema_of(KINDS[name]))


@pytest.mark.parametrize(
    ("name", "path"), SHIPPED, ids=[str(path.relative_to(PROJECT)) for _, path in SHIPPED]
)
def test_every_shipped_file_fits_its_schema(name, path):
    validator(name).validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    ("name", "text", "is_valid"),
    [
        ("image", "{base: b, stages: [{name: a, script: a.py}], env: {N: 1}, x-shared: [1]}", True),
        ("image", "{base: {recipe: debian}, stages: [{name: a, check: files, timeout: 5}]}", True),
        ("image", "{base: b, overlay: [fix]}", False),
        ("image", "{overlays: [fix]}", False),
        ("image", "{base: b, stages: [{name: a}]}", False),
        ("image", "{base: b, stages: [{name: a, check: file}]}", False),
        ("image", "{base: b, stages: [{name: a, check: imports, modules: []}]}", False),
        ("image", "{base: b, stages: [{name: a, check: files, timeout: 0}]}", False),
        ("image", "{base: b, env: {not a name: x}}", False),
        ("overlay", "{edits: [{id: a, file: a.py, wrap_calls: f, with: g}]}", True),
        ("overlay", "{edits: [{id: a, file: a.py, find: x}]}", False),
        (
            "imagegate",
            "{channels: {dev: {requires: all}, stable: {requires: [a], after: dev, soak: 2d}}}",
            True,
        ),
        ("imagegate", "{channels: {dev: {requires: everything}}}", False),
        ("recipe", "{from: debian}", True),
    ],
)
def test_the_schema_and_the_reader_agree(tmp_path, name, text, is_valid):
    assert validator(name).is_valid(yaml.safe_load(text)) == is_valid
    (tmp_path / "file.yaml").write_text(text)
    if is_valid:
        yaml_file.load(tmp_path / "file.yaml", KINDS[name].settings)
    else:
        with pytest.raises(BadInput):
            yaml_file.load(tmp_path / "file.yaml", KINDS[name].settings)


def test_a_variant_may_inherit_its_base():
    validator("image").validate({"extends": "cpu"})


def test_the_command_writes_valid_schemas_with_descriptions(workspace):
    workspace.run("schema", "--out=schemas", "--dry")
    assert workspace.contents() == {}
    written = workspace.run("schema", "--out=schemas", "--json").json["schemas"]
    assert len(written) == len(KINDS)
    for path in written.values():
        schema = json.loads((workspace.root / path).read_text())
        jsonschema.Draft7Validator.check_schema(schema)
        assert all(key["description"] for key in schema["properties"].values())
