import secrets

import pytest

from tests.support.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    """An empty folder, with a state folder of its own. The cache is the user's, so downloads are shared."""
    root = tmp_path / "repository"
    root.mkdir()
    return Workspace(root, {"IMAGEGATE_HOME": str(tmp_path / "home"), "IMAGEGATE_KEY": ""})


@pytest.fixture
def novel():
    """A word that no cache has seen. The engine and the cache outlast a run, and `tmp_path` can come again."""
    return f"n{secrets.token_hex(8)}"
