"""A notebook is loaded as Run All would leave its pipeline, without what it would start, install or submit."""

import json
import os
import socket
from pathlib import Path

import pytest

from kubeflow_adapter.code_digest import notebooks
from kubeflow_adapter.errors import BadInput
from tests.support.launchers import CLIENT, DEFAULTS, FIT, FLOW, OTHER, PLAIN_FUNCTION, load, notebook
from tests.support.workspace import choices

pytestmark = pytest.mark.usefixtures("here")

SUBMIT = f"{CLIENT}.create_run_from_pipeline_func"
WITH_DEPTH = FLOW.replace("= 1", "= DEPTH")


def write(*cells, name="flow.ipynb"):
    Path(name).write_text(notebook(*cells))


IDLE = [
    {"cell_type": "markdown", "source": "# It's no Python"},
    {"cell_type": "raw", "source": ["raise"]},
    {"cell_type": "code", "source": "raise", "metadata": {"tags": ["skip-execution"]}},
    "! touch started \\\n    --too\n%pip install nothing\n%matplotlib inline\nlen?\n??len",
    "pip install nothing",
    "%%bash\ntouch started",
    "# A title\n%%script sh\ntouch started",
    "if True:\n    !touch started # it's\nfound = !touch started\nfirst = found[0]\nhere = %pwd",
    "get_ipython().system('touch started')\nget_ipython().run_cell_magic('sh', '', 'touch started')",
    "import os, subprocess\nos.system('touch started')\nsubprocess.check_call(['touch', 'started'])",
    "import IPython\napp = IPython.Application.instance()\napp.kernel.do_shutdown(True)",
    "os.kill(os.getpid(), 9)\nos._exit(0)\nexit()",
    "from IPython.display import *\nfrom IPython.display import HTML\ndisplay(HTML('<b>'))",
    "import sys\nif 'google.colab' in sys.modules or 'google.colab' in str(get_ipython()):\n    raise",
    "try:\n    import google.colab\n    raise SystemError\nexcept ImportError:\n    pass",
    "from google.colab import auth\nauth.authenticate_user()",
    "import only_for_plots.pyplot as plt",
    "from __future__ import print_function",
]


def test_magics_and_cells_for_the_kernel_do_nothing():
    write(*IDLE, FIT, FLOW)
    found = load("flow.ipynb")
    assert (found.values, found.doubts) == (DEFAULTS, "")


@pytest.mark.parametrize(
    "cells",
    [
        ["%%time\nDEPTH = 7"],
        ["%%capture --no-stderr out\n!touch started\nDEPTH = 7"],
        ["%time DEPTH = 7"],
        ["n = 7\n%env OWN_DEPTH={n}", "import os\nDEPTH = int(os.environ['OWN_DEPTH'])"],
        ["%env OWN_DEPTH 7", "DEPTH = %env OWN_DEPTH\nDEPTH = int(DEPTH)"],
        ["DEPTH = (17\n% 10)\nassert (1\n!= 2)"],
        ["text = '''it's\n!a\n%b'''\nDEPTH = len(text) - 3"],
        [{"cell_type": "code", "source": "  DEPTH = 3\r\n  DEPTH += 4\r\n"}],
        ["if __name__ == '__main__':\n    DEPTH = 7"],
        ["%%writefile kept.py\nDEPTH = 3", "%%writefile -a kept.py\nDEPTH += 4", "from kept import DEPTH"],
        ["!mkdir src\nname = 'src/new.py'", "%%writefile {name}\nDEPTH = 7", "from src.new import DEPTH"],
        ["compiler.Compiler().compile(fit, 'f.yaml')\nkfp.components.load_component_from_file('f.yaml')\nDEPTH = 7"],
        ["%%writefile depth.txt\n7", "import pathlib\nDEPTH = int(pathlib.Path('depth.txt').read_text())"],
    ],
)
def test_what_a_pipeline_can_depend_on_works(cells):
    Path("kept.py").write_text("DEPTH = 0")
    write(FIT, *cells, WITH_DEPTH)
    assert load("flow.ipynb:flow").values["depth"] == 7


@pytest.mark.parametrize("reference", ["flow.ipynb", "flow.ipynb:flow"])
def test_the_last_definition_counts_whatever_the_cells_around_it_do_with_their_runs(reference):
    with socket.create_server(("127.0.0.1", 0)) as server:
        upload = f"import requests\nrequests.put('http://127.0.0.1:{server.getsockname()[1]}', 'model', timeout=1)"
        launch = ["compiler.Compiler().compile(flow, 'flow.yaml')", f"client = {CLIENT}"]
        results = ["while client.get_run(run.run_id).state != 'SUCCEEDED':\n    pass", "this is ( no Python", upload]
        write(
            *[FIT, "assert fit(depth=1, tag='').output == 2", FLOW, *launch, f"run = {SUBMIT}(flow, {{'tag': 'old'}})"],
            *[*results, "DEPTH = 5", WITH_DEPTH, "open('written', 'w')", *results, *launch],
            "flow = client.create_run_from_pipeline_package('flow.yaml', {'tag': 'new' * DEPTH})",
            *results,
        )
        found = load(reference)
        assert (found.values, found.doubts) == ({"depth": 5, "tag": "new" * 5}, "")
        connection, _ = server.accept()
        assert connection.recv(99) == b""


def test_a_notebook_has_its_own_folder_and_may_make_its_pipeline_in_any_way():
    Path("nb").mkdir()
    Path("nb/depth.txt").write_text("7")
    read = "DEPTH = int(open('depth.txt').read())"
    write(FIT, read, PLAIN_FUNCTION, f"{SUBMIT}(dsl.pipeline(name='n')(flow), {{'depth': DEPTH}})", name="nb/a b.ipynb")
    for reference in ("nb/a b.ipynb", "nb/a b.ipynb:flow"):
        found = load(reference)
        assert (found.name, found.values["depth"]) == ("n", 7)


def test_what_a_command_would_have_given_is_not_passed_off_as_a_value():
    write(FIT, "out = !echo 1\nTAG = out[0]", FLOW, f"{SUBMIT}(flow, {{'depth': 7, 'tag': f'v{{TAG}}'}})")
    found = load("flow.ipynb")
    assert found.values == DEFAULTS | {"depth": 7} and "for tag is not known" in found.doubts


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["x = 1\n!ls\n1 / 0", FLOW], r"ZeroDivisionError.*code cell 2, line 3\)"),
        (["\n".join(["%%time", "x = = 1"]), FLOW], r"SyntaxError.*code cell 2, line 2\)"),
        ([FLOW, "DEPTH = 3", "DEPTH = 1 / 0", WITH_DEPTH], r"ZeroDivisionError.*code cell 4, line 1\)"),
        ([FLOW, FLOW.replace("tag=tag", "")], r"missing 1 required.*code cell 3, line 3\)"),
        (["import lacking.part", "DEPTH = lacking.part.DEPTH", WITH_DEPTH], r"No module.*code cell 2, line 1\)"),
        ([FLOW, "d = {1: 1}\nd[1] = 1 / 0", "DEPTH = d[1]", WITH_DEPTH], r"ZeroDivisionError.*code cell 3, line 2"),
        ([FLOW, "import os", FLOW + "    os.system('touch started')"], "code cell 4, line 4, exits, starts a program"),
        ([FLOW, OTHER], "several pipelines"),
        (["%%writefile data.csv\nnew", FLOW.replace("default", "data.csv")], "Run that cell in Jupyter"),
    ],
)
def test_an_error_that_the_pipeline_depends_on_names_its_cell(cells, words):
    Path("data.csv").write_text("old")
    write(IDLE[0], FIT, *cells)
    with pytest.raises(BadInput, match=words):
        load("flow.ipynb")
    assert os.path.exists("flow.ipynb")  # The working folder is ours again.


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is not JSON"),
        ('{"cells": [\n<<<<<<< HEAD\n', "merge conflict"),
        ("[]", "no list of cells"),
        ('{"nbformat": 3, "worksheets": []}', "nbconvert"),
        (notebook(IDLE[0], ""), "no code cell"),
        (notebook({"cell_type": "code", "source": [1]}), "Cell 1 of flow.ipynb lacks"),
        (notebook("x <- 1", metadata={"kernelspec": {"language": "R"}}), "a kernel of R"),
        ("[" * 200_000, "nested too deeply"),
        (notebook("x = " + "(" * 9999), "SyntaxError"),
        (notebook("x = 1", "client.run_pipeline(params={"), "code cell 2, submits the pipeline"),
    ],
    ids=range(10),
)
def test_a_broken_notebook_is_refused(text, words):
    Path("flow.ipynb").write_text(text)
    with pytest.raises(BadInput, match=words):
        load("flow.ipynb")


def test_a_notebook_over_the_limit_is_refused_unread():
    with open("flow.ipynb", "wb") as file:
        file.truncate(notebooks.MAX_BYTES + 1)
    with pytest.raises(BadInput, match="256 MiB"):
        notebooks.source_of("flow.ipynb")


def test_only_a_notebooks_code_counts_for_the_cache(light):
    fit = FIT.replace("    return depth * 2", "    import own\n    return depth * own.FACTOR")
    cells = ["!pip install kfp", "%%writefile own.py\nFACTOR = 2", fit, FLOW, f"{SUBMIT}(flow, {{'depth': 7}})"]
    light.write("flow.ipynb", notebook(*cells))
    light.experiment(choices("depth", 7, 8), metric="fit.Output")
    assert sorted(t["metrics"]["fit.Output"] for t in light.sweep(pipeline="flow.ipynb").json["trials"]) == [14, 16]

    saved = json.loads(notebook(IDLE[0], *cells))
    saved["cells"][1] |= {"execution_count": 3, "outputs": [{"output_type": "stream", "text": "tfx"}]}
    light.write("flow.ipynb", json.dumps(saved, indent=1))
    assert not light.run(pipeline="flow.ipynb").computed
    light.edit("flow.ipynb", "FACTOR = 2", "FACTOR = 3")
    assert light.run(pipeline="flow.ipynb").computed == {"fit"}
