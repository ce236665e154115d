"""A `wheel` edit that names a release, which pip fetches."""

import pytest

from imagegate.errors import ImagegateError
from imagegate.overlay.outcome import try_overlay
from tests.support.overlays import overlay

SIX = "4721f391ed90541fddacab5acf947aa0d3dc7d27b2e1e8eda2be8970586c3274"


def test_a_release_is_fetched_and_held_to_its_hash():
    files = try_overlay(overlay({"wheel": "six==1.17.0", "sha256": SIX, "file": None}), {}).files
    assert b'__version__ = "1.17.0"' in files["six.py"]
    with pytest.raises(ImagegateError, match=r"(?i)hash"):
        overlay({"wheel": "six==1.17.0", "sha256": "0" * 64, "file": None})
