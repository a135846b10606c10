"""What `gc` has found or freed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubeflow_adapter.results.answer import Answer, Table
from kubeflow_adapter.results.text import for_notebook, html_table, short_path, size_of, table, warning_lines


@dataclass(frozen=True)
class Garbage(Answer):
    """One folder that nothing needs."""

    path: str
    bytes: int
    node: str
    reason: str
    trial: str | None = None


@dataclass(frozen=True)
class Cleanup(Table):
    """What `gc` found. `removed` is False if it only listed them."""

    folders: Sequence[Garbage]
    bytes: int
    removed: bool
    warnings: Sequence[str] = ()

    def lines(self) -> Iterator[str]:
        yield from table([[size_of(f.bytes), short_path(f.path), f.reason] for f in self.folders])
        amount = f"{size_of(self.bytes)} in {len(self.folders)} folder{'' if len(self.folders) == 1 else 's'}"
        if not self.folders:
            yield "There is nothing to free."
        else:
            yield f"Freed {amount}." if self.removed else f"This would free {amount}. Add --yes to remove them."

    def _rows(self) -> Sequence[object]:
        return self.folders

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        lines = list(self.lines())
        rows = [[size_of(folder.bytes), short_path(folder.path), folder.reason] for folder in self.folders]
        return for_notebook(
            html_table(lines[-1], [["size", "folder", "why"], *rows], warning_lines(self.warnings)), lines
        )
