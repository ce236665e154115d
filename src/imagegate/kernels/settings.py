"""`kernels/settings.yaml`, which may be left out."""

from imagegate.config.kernel import KernelSettings
from imagegate.config.reading import yaml_file
from imagegate.config.repository import Repository


def load_settings(repository: Repository) -> KernelSettings:
    """Returns the repository's settings for kernels, or the defaults if it has none."""
    path = repository.root / "kernels" / "settings.yaml"
    return yaml_file.load(path, KernelSettings) if path.exists() else KernelSettings()
