"""The base of every group of settings. Each group lives beside the code that it configures."""

from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from sage.errors import SageError, some

Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Plain, immutable data, checked on construction."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, values: Any) -> Any:
        for name in values if isinstance(values, dict) else ():
            if name not in cls.model_fields:
                close = get_close_matches(str(name), cls.model_fields, n=1)
                known = ", ".join(cls.model_fields)
                hint = f"did you mean '{close[0]}'?" if close else f"known here: {known}"
                raise ValueError(f"unknown setting '{name}' ({hint})")
        return values


S = TypeVar("S", bound=Settings)


def parse(kind: type[S], values: Any, source: str, within: tuple[str, ...] = ()) -> S:
    """Check `values`. An error names `source` and each bad field, by its path below `within`."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            field = ".".join(map(str, (*within, *problem["loc"])))
            message = problem["msg"].removeprefix("Value error, ")
            if not isinstance(problem["input"], dict):
                message += f" (got {problem['input']!r:.60})"
            lines.append(f"{field}: {message}" if field else message)
        raise SageError(f"Bad settings in {source}:\n  " + some(lines, "\n  ")) from None
