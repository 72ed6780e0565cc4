from typing import Any

from pydantic import BaseModel, ConfigDict


class Value(BaseModel):
    """Frozen, and lenient about fields it does not know, so that stored values stay readable."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
