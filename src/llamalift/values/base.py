"""The base class of llamalift's frozen values."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer


class Value(BaseModel):
    """Frozen, and lenient about fields it does not know, so that stored values stay readable."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)

    omitted_at_default: ClassVar[tuple[str, ...]] = ()
    """The fields that every dump leaves out while they have their default.

    List each field that is added to a plan or to a part of one. A stack that does not use it is
    then stored and digested as before: an upgrade restarts nothing, and an older llamalift can
    still read the state.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Only where it is needed, since a dump that passes through it loses infinite numbers.
        if cls.omitted_at_default:
            cls._serializer = model_serializer(mode="wrap")(_omit_defaults)  # type: ignore[attr-defined]

    def plain(self) -> dict[str, Any]:
        """Return the value as JSON data."""
        return self.model_dump(mode="json")


def _omit_defaults(self: Value, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
    data: dict[str, Any] = serialize(self)
    for name in self.omitted_at_default:
        field = type(self).model_fields[name]
        if getattr(self, name) == field.get_default(call_default_factory=True):
            data.pop(name, None)
    return data
