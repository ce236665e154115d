"""`down`: the services that imagegate starts on demand."""

from imagegate.channels import embedded_host
from imagegate.engine.hosts import private
from imagegate.registry import embedded
from imagegate.workflows.results import Result


class StoppedServices(Result):
    """The names of the services that were running."""

    stopped: list[str]


def stop(dry: bool) -> StoppedServices:
    """Stops the embedded registry, and then the private engine in which it may run. Their data stays."""
    actions = {
        "embedded registry": embedded.running_host if dry else embedded_host.stop,
        "private engine": private.is_running if dry else private.stop,
    }
    return StoppedServices([name for name, action in actions.items() if action()])
