"""Moving an image between two engines that share nothing, as a stream."""

import threading

from imagegate import console
from imagegate.engine.client import Engine, Image
from imagegate.errors import Unavailable

_one_at_a_time = threading.Lock()


def ensure_present(image: Image, source: Engine, destination: Engine) -> None:
    """Sends the image to `destination`, unless that has it. Raises Unavailable if it arrives under another ID."""
    with _one_at_a_time:
        if destination.inspect(image.id):
            return
        title = f"Sending the image {image.short_id} to {destination.host}"
        with destination.doing("load an image"), console.step(title):
            events = list(destination.api.load_image(source.api.get_image(image.id)))
        if destination.inspect(image.id) is None:
            raise Unavailable(
                f"the engine at {destination.host} did not load the image under its ID",
                details=[event["error"] for event in events if "error" in event],
                remedy="Engines with different image stores name an image differently. Push it, and run "
                "`verify --image=REF` on that host.",
            )
