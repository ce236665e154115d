"""A site's timers, which its model file imports. These time nothing."""

import contextlib


def timer(name: str) -> contextlib.nullcontext[str]:
    return contextlib.nullcontext(name)
