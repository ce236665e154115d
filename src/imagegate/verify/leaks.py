"""Keeping an image that holds a secret out of the registry."""

import os

from imagegate.errors import Reason, Refused
from imagegate.image.build import Built


def refuse_leaks(built: Built) -> None:
    """Raises Refused if the image's settings hold the value of one of the variant's `secrets`."""
    target = built.assembly.target
    settings = [*built.image.env.values(), *built.image.labels.values()]
    reasons = [
        Reason("secret", None, f"the image's settings hold the value of {variable}", "mount it as a secret")
        for variable in target.variant.secrets.values()
        if (value := os.environ.get(variable)) and any(value in text for text in settings)
    ]
    if reasons:
        raise Refused(f"{target.name} holds a secret, and was not pushed", reasons)
