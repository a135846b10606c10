"""What `gc` has found or freed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kubeflow_adapter.results.answer import Answer, dataframe_of
from kubeflow_adapter.results.text import for_notebook, html_table, short_path, size_of, table, warning_lines

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Garbage(Answer):
    """One folder that nothing needs."""

    path: str
    bytes: int
    node: str
    reason: str
    trial: str | None = None


@dataclass(frozen=True)
class Cleanup(Answer):
    """What `gc` found. `removed` is False if it only listed them."""

    folders: Sequence[Garbage]
    bytes: int
    removed: bool
    warnings: Sequence[str] = ()

    def to_dataframe(self) -> "pandas.DataFrame":
        return dataframe_of(self.folders)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        lines = list(cleanup_lines(self))
        rows = [[size_of(folder.bytes), short_path(folder.path), folder.reason] for folder in self.folders]
        return for_notebook(
            html_table(lines[-1], [["size", "folder", "why"], *rows], warning_lines(self.warnings)), lines
        )


def cleanup_lines(cleanup: Cleanup) -> Iterator[str]:
    yield from table([[size_of(f.bytes), short_path(f.path), f.reason] for f in cleanup.folders])
    amount = f"{size_of(cleanup.bytes)} in {len(cleanup.folders)} folder{'' if len(cleanup.folders) == 1 else 's'}"
    if not cleanup.folders:
        yield "There is nothing to free."
    else:
        yield f"Freed {amount}." if cleanup.removed else f"This would free {amount}. Add --yes to remove them."
