"""The shipped Qwen variants, overlays and kernels are tested on the engine that tests the tool."""

from tests.integration.conftest import *  # noqa: F403
