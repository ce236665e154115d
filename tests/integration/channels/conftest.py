import pytest

from imagegate.registry import transport
from tests.support.registries import Proxy, serve_registry
from tests.support.releases import Team


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """One for all tests of this folder, which keep apart by their repositories' names."""
    with serve_registry(tmp_path_factory.mktemp("registry")) as served:
        yield served


@pytest.fixture(scope="session")
def secure_registry(tmp_path_factory):
    """With TLS under a private authority, and a password."""
    with serve_registry(tmp_path_factory.mktemp("secure"), tls=True, password=True) as served:
        yield served


@pytest.fixture
def proxy(registry):
    with Proxy(registry) as served:
        yield served


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """Logins and authorities are the test's own, and never the user's."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    return tmp_path / "docker"


@pytest.fixture
def impatient(monkeypatch):
    """As many attempts as ever, without the pauses between them."""
    monkeypatch.setattr(transport, "FIRST_WAIT_SECONDS", 0.001)


@pytest.fixture
def team(tmp_path, registry):
    return Team(tmp_path, registry.host)


@pytest.fixture
def watched(tmp_path, proxy):
    """A team whose every request goes through `proxy`."""
    return Team(tmp_path, proxy.host)
