"""Scanning a template's layers while the stages run. Their export takes long, and keeps only one core busy."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from imagegate import console
from imagegate.errors import ImagegateError
from imagegate.image.build.image import BuiltImage
from imagegate.verify import turns
from imagegate.verify.contents import template_layers


@contextmanager
def scanning_meanwhile(images: Sequence[BuiltImage]) -> Iterator[Callable[[], None]]:
    """Yields a function that waits for the scan. A push that follows it in this block needs no export of its own.

    It judges nothing: the push reads the scans that it stored, and makes any that it did not.
    """
    if not (
        unscanned := [each for each in images if template_layers.lacks_scan(each.plan.prepared, each.stack)]
    ):
        yield lambda: None
        return
    # An export cannot be interrupted, and a release that has failed must not wait for one.
    thread = threading.Thread(target=_scan, args=(unscanned,), daemon=True)

    def wait() -> None:
        with console.step("Reading an image's layers"):
            thread.join()

    with ExitStack() as exports:
        for each in unscanned:
            each.in_engine()
            exports.enter_context(each.stack.sharing_an_export())
        thread.start()
        yield wait


def _scan(images: Sequence[BuiltImage]) -> None:
    # The push meets any trouble again, and reports it.
    with suppress(ImagegateError, OSError), console.unseen(), turns.beside_stages():
        for each in images:
            prepared = each.plan.prepared
            template_layers.scans(prepared, each.stack, template_layers.of_steps(prepared, each.stack))
