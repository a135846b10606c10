"""Notebooks, in a real Jupyter kernel."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.servers import REPOSITORY

pytestmark = pytest.mark.thorough

EXAMPLE = REPOSITORY / "pipelines/notebook/tune.ipynb"

AFTER_AN_EDIT = """
    SLOPE = -2.0
    options = dict(
        name="line",
        parameters={"Fit.learning_rate": search.discrete([2.0])},
        objective_metric_name="loss",
        objective_type="minimize",
        algorithm_name="grid",
    )
    again = tune(create_pipeline(), **options, restart=True)
    print(round(float(Path(again.trials[0].model, "Format-Serving", "slope").read_text())))
"""
WITH_A_LOCK = """
    import threading

    LOCK = threading.Lock()

    def locked():
        with LOCK:
            return create_pipeline()

    tune(locked, **options)
"""


class Recording(NotebookClient):
    """A saved notebook has only the last state of a display. This also keeps the earlier ones."""

    def process_message(self, message, cell, index):
        if message["msg_type"] == "update_display_data":
            cell.metadata.setdefault("updates", []).append(message["content"]["data"]["text/html"])
        return super().process_message(message, cell, index)


def rows_of(page):
    return [re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row) for row in re.findall(r"<tr>(.*?)</tr>", page)]


def test_the_example_tunes_promotes_and_traces_and_an_edited_cell_counts(tmp_path):
    notebook = nbformat.read(EXAMPLE, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(AFTER_AN_EDIT))
    notebook.cells.append(nbformat.v4.new_code_cell(WITH_A_LOCK, metadata={"tags": ["raises-exception"]}))
    Recording(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    *_, tuned, promoted, traced, edited, refused = (cell for cell in notebook.cells if cell.cell_type == "code")

    assert any("Fit: computing" in page for page in tuned.metadata.updates)
    assert "3 of 3 trials; 4 steps computed, 2 reused" in tuned.metadata.updates[-1]
    header, *trials = rows_of(tuned.outputs[-1].data["text/html"])
    assert [trial[header.index("learning_rate")] for trial in trials] == ["1", "0.1", "0.01"]
    assert "Sweep(" not in tuned.outputs[-1].data["text/plain"]

    steps = {row[0]: row[1] for row in rows_of(promoted.outputs[-1].data["text/html"])[1:]}
    assert steps == {"Sample": "reused", "Fit": "reused", "Pusher": "computed"}
    assert round(float(next(tmp_path.glob("serving/*/slope")).read_text())) == 3
    assert trials[0][header.index("trial")] in traced.outputs[-1].data["text/html"]

    assert edited.outputs[-1].text == "-2\n"
    assert "cannot be sent to them (cannot pickle '_thread.lock' object)" in refused.outputs[-1].evalue
