"""The base of all typed settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from tercet.errors import suggestion


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _no_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown setting '{key}'. {suggestion(str(key), cls.model_fields)}")
        return values
