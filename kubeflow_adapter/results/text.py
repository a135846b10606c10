"""The forms that an answer is shown in: lines for a person, a notebook's table, CSV. The user's text stays text."""

import csv
import html
import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kubeflow_adapter.values import printable, to_json


def shown(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in values.items())


def short_value(given: object) -> str:
    """A task's output parameter, on one short line."""
    text = printable(to_json(given))
    return text if len(text) <= 100 else f"{text[:97]}..."


def short_path(uri: str) -> str:
    return uri.removeprefix(os.getcwd() + os.sep)


def size_of(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024 or unit == "TiB":
            break
        count /= 1024
    return f"{count:.{0 if unit == 'B' else 1}f} {unit}"


def tally(computed: int, reused: int) -> str:
    return f"{computed} step{'' if computed == 1 else 's'} computed, {reused} reused"


def table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [[printable(shown(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def warning_lines(warnings: Iterable[str]) -> list[str]:
    return [f"Warning: {warning}." for warning in warnings]


def for_notebook(page: str, lines: Iterable[str]) -> dict[str, str]:
    return {"text/html": page, "text/plain": "\n".join(lines).rstrip()}


def html_table(title: str, rows: Sequence[Sequence[object]], notes: Iterable[str]) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(_element(tag, shown(cell)) for cell in cells)}</tr>"

    head, body = row("th", rows[0]), "".join(row("td", cells) for cells in rows[1:])
    table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>" if body else ""
    paragraphs = "".join(_element("p", note) for note in notes if note)
    # These two classes keep a notebook from reading the dollar signs of a user's text as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{_element("strong", title)}{table}{paragraphs}</div>'


def to_csv(rows: Iterable[Sequence[object]]) -> str:
    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return written.getvalue()


def _element(tag: str, content: str) -> str:
    return f'<{tag} style="text-align: left">{html.escape(content)}</{tag}>'


def _cell(value: object) -> object:
    if isinstance(value, str):  # A spreadsheet takes these starts for a formula, and an apostrophe for text.
        return "'" + printable(value) if value.lstrip().startswith(("=", "+", "-", "@")) else printable(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
