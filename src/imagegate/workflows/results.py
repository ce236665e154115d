"""What a workflow returns: a frozen dataclass, whose fields are the fields of its command's JSON."""

from dataclasses import dataclass, field, fields
from typing import Any, cast

from msgspec import UNSET
from typing_extensions import dataclass_transform

from imagegate.errors import ImagegateError

_NOT_IN_JSON = "not in JSON"


def terminal_only(**default: Any) -> Any:
    """Declares a field that is only for printing. It takes the arguments of `dataclasses.field`."""
    return field(metadata={_NOT_IN_JSON: True}, **default)


@dataclass_transform(frozen_default=True, field_specifiers=(terminal_only,))
class _Frozen:
    def __init_subclass__(cls, kw_only: bool = False) -> None:
        dataclass(frozen=True, kw_only=kw_only)(cls)


class Result(_Frozen, kw_only=True):
    """Each subclass is a frozen dataclass.

    A field that is `UNSET` is left out of the JSON, and a name loses its last underscore, as in `from_`.
    """

    # Makes the command fail once the result is printed. The JSON then holds both.
    error: ImagegateError | None = terminal_only(default=None)

    def json_fields(self) -> dict[str, object]:
        """Returns the fields of the JSON object."""
        values = (
            (f.name, getattr(self, f.name)) for f in fields(cast(Any, self)) if _NOT_IN_JSON not in f.metadata
        )
        return {name.removesuffix("_"): value for name, value in values if value is not UNSET}
