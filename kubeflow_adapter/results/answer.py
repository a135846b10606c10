"""`Answer`: what every result can do."""

import abc
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kubeflow_adapter.errors import BadInput

if TYPE_CHECKING:
    import pandas


class Answer:
    def to_json(self) -> Any:
        """Plain values for `json.dumps`. NaN and infinity become None."""
        return _plain(self)

    def lines(self) -> Iterator[str]:
        """How the command line prints it."""
        yield repr(self)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """How a notebook displays it, by MIME type. It is empty for an answer that is short enough as it is."""
        return {}


class Table(Answer, abc.ABC):
    """An answer that is mostly a list, such as of trials."""

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each member, with columns such as `parameters.learning_rate`."""
        return import_pandas().json_normalize(list(map(_plain, self._rows())))

    @abc.abstractmethod
    def _rows(self) -> Sequence[object]: ...


def import_pandas() -> ModuleType:
    try:
        import pandas
    except ImportError:
        raise BadInput("A DataFrame needs pandas. Install it: pip install pandas") from None
    return pandas


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
