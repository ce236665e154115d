from tests.integration.channels.conftest import *  # noqa: F403
