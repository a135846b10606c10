"""A script's pipeline and its values are those that `python FILE` would submit, and learning them changes nothing."""

import os
import socket
import textwrap
from pathlib import Path

import pytest

from kubeflow_adapter import LocalDagRunner
from kubeflow_adapter.cache.watching import seccomp
from kubeflow_adapter.errors import BadInput
from tests.support.launchers import CLIENT, DEFAULTS, FIT, FLOW, OTHER, PLAIN_FUNCTION, load
from tests.support.workspace import choices

pytestmark = pytest.mark.usefixtures("here")

SUBMIT = f"{CLIENT}.create_run_from_pipeline_func"
PACKAGE = f"{CLIENT}.create_run_from_pipeline_package"
COMPILE = "compiler.Compiler().compile"
FLAGS = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--depth', type=int, default=7)\n"
REQUIRED = FLAGS + "parser.add_argument('--host', required=True)\nargs = parser.parse_args()\n"


def in_block(text):
    return "\nif __name__ == '__main__':\n" + textwrap.indent(text, "    ")


def in_main(text):
    return "\ndef main():\n" + textwrap.indent(text, "    ") + in_block("main()")


def write(*parts):
    Path("flow.py").write_text(FIT + "".join(parts))


CALLS = {
    "function": f"{SUBMIT}(flow, arguments={{'depth': 7}})",
    "positional": f"{SUBMIT}(flow, dict(depth=3 + 4))",
    "package": f"{COMPILE}(flow, OUT)\n{PACKAGE}(OUT, {{'depth': 7}})",
    "experiment": f"{COMPILE}(flow, OUT)\nclient = {CLIENT}\nmade = client.create_experiment('e')\n"
    "client.run_pipeline(made.experiment_id, 'job', OUT, {'depth': int('7')})",
    "uploaded": f"{COMPILE}(flow, OUT)\nclient = {CLIENT}\nsent = client.upload_pipeline(OUT)\n"
    "client.create_recurring_run('e', 'job', pipeline_id=sent.pipeline_id, params={'depth': 7})",
    "compiled in": f"{COMPILE}(flow, OUT, pipeline_parameters={{'depth': 7}})",
    "local": "flow(depth=7)",
    "local, then for real": f"flow(depth=2)\n{SUBMIT}(flow, {{'depth': 7}})",
    "flags": f"{FLAGS}{SUBMIT}(flow, vars(parser.parse_args()))",
    "after another": f"run = {SUBMIT}(other, {{'tag': 'x'}})\nprint(run.run_id)\n{SUBMIT}(flow, {{'depth': 7}})",
    "in a loop": f"for each, depth in [(other, 2), (flow, 7)]:\n    {SUBMIT}(each, {{'depth': depth}})",
}


@pytest.mark.parametrize("place", [str, in_main], ids=["top level", "main"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_values_of_the_files_own_call_are_the_defaults(call, place, tmp_path_factory):
    out = tmp_path_factory.mktemp("out") / "flow.yaml" if place is str else "flow.yaml"
    write(FLOW, OTHER, f"OUT = {str(out)!r}\n", place(call))
    found = load("flow.py:flow")
    assert (found.values, found.doubts) == (DEFAULTS | {"depth": 7}, "")
    assert found.notes == "the values that flow.py gives its own run are used: depth=7"


def test_the_users_values_win_and_another_pipelines_do_not_count():
    write(FLOW, OTHER, in_block(f"{SUBMIT}(flow, {{'depth': 7, 'tag': 'own'}})"))
    found = load("flow.py:flow", arguments={"depth": 3})
    assert found.values == {"depth": 3, "tag": "own"} and found.notes.endswith("used: tag")
    assert not load("flow.py:flow", parameters={"depth": 3, "tag": "x"}).notes
    found = load("flow.py:other")
    assert (found.values, found.notes, found.doubts) == (DEFAULTS, "", "")


def test_a_launcher_may_be_spread_over_modules_and_its_files_are_held_for_a_sweep():
    Path("parts.py").write_text(FIT + FLOW)
    Path("sending.py").write_text(f"import json, kfp\ndef send(p):\n    {SUBMIT}(p, json.load(open('values.json')))")
    Path("values.json").write_text('{"depth": 7}')
    Path("flow.py").write_text("from parts import flow" + in_block("import sending\nsending.send(flow)"))
    found = load("flow.py")
    assert found.values["depth"] == 7 and list(found.contents["file"]) == ["values.json"]
    assert found.code == load("parts.py").code


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        (REQUIRED, "needs command-line arguments"),
        ("import os\nos.environ['NO_SUCH_TOKEN']\n", "KeyError: 'NO_SUCH_TOKEN'"),
        ("import no_such_library\n", "No module named 'no_such_library'"),
        ("import os\nos._exit(1)\n", "ended without an answer"),
    ],
)
def test_a_block_that_cannot_run_gives_its_literals_and_the_rest_is_told(before, cause):
    write(FLOW, in_main(f"{before}values = {{'depth': 7, 'tag': str(2)}}\n{SUBMIT}(flow, arguments=values)"))
    found = load("flow.py")
    assert found.values == DEFAULTS | {"depth": 7}
    assert "for tag is not known" in found.doubts and cause in found.doubts
    assert not load("flow.py", parameters={"tag": "given"}).doubts


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{REQUIRED}values = {{'depth': 7}}\nvalues.update(vars(args))\n{SUBMIT}(flow, values)", "depth, tag"),
        (f"{REQUIRED}if args.host:\n    {SUBMIT}(flow, {{'depth': 7}})\n{SUBMIT}(flow, {{'depth': 8}})", "depth, tag"),
        (f"import subprocess\n{SUBMIT}(flow, {{'tag': subprocess.check_output('date').decode()}})", "a program"),
        (f"{PACKAGE}('unknown.yaml', {{'depth': 7}})", "nothing shows"),
        (f"{COMPILE}(flow, str(1) + '.yaml')\nif not flow:\n    {PACKAGE}(str(1) + '.yaml', vars())", "not come"),
        (f"{SUBMIT}(flow, {{'dept': 7}})", "dept, which is no input"),
        (f"{SUBMIT}(flow, {{'depth': 'deep'}})", "is no int"),
    ],
    ids=["changed", "either", "program", "unknown file", "not reached", "misspelled", "wrong type"],
)
def test_values_that_are_in_doubt_are_not_used_in_silence(text, words):
    write(FLOW, in_main(text))
    found = load("flow.py")
    assert found.values == DEFAULTS and words in found.doubts


def test_a_lacking_value_is_explained():
    write(FLOW.replace("int = 1", "int"), in_main(f"{REQUIRED}{SUBMIT}(flow, {{'depth': args.depth}})"))
    with pytest.raises(BadInput, match=r"No value or default for depth.*needs command-line arguments"):
        LocalDagRunner().run("flow.py")


HARMLESS = """\
import os, pathlib, shutil, subprocess, tempfile, time
os.environ['SET_IN_MAIN'] = '1'
pathlib.Path('build/deep').mkdir(parents=True)
pathlib.Path('kept').write_text('overwritten')
print('appended', file=open('kept', 'a'), flush=True)
print('logged', file=LOG, flush=True)
os.rename('kept', 'moved'), os.remove('kept'), shutil.rmtree('folder'), shutil.copy('flow.py', 'copy.py')
os.system('touch started'), subprocess.run(['touch', 'started'], check=True), time.sleep(60)
with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(suffix='.yaml') as file:
    for path in (file.name, folder + '/flow.yaml', 'flow.yaml'):
        compiler.Compiler().compile(flow, path)
        assert os.path.exists(path) and 'pipelineInfo' in open(path).read()
"""


def test_the_block_seems_to_write_and_to_start_programs_and_does_not():
    Path("folder").mkdir()
    for name in ("kept", "log", "folder/file", "flow.yaml"):
        Path(name).write_text("as it was")
    write(FLOW, "LOG = open('log', 'a')\n", in_main(f"{HARMLESS}{SUBMIT}(flow, {{'depth': 3 + 4}})"))
    found = load("flow.py")
    assert (found.values["depth"], found.doubts) == (7, "") and "SET_IN_MAIN" not in os.environ


@pytest.mark.parametrize(
    "deed",
    [
        "urllib.request.urlopen(f'http://127.0.0.1:{PORT}', b'upload', timeout=1)",
        "subprocess.Popen(['touch', 'started']).wait()",
        "sqlite3.connect('runs.db').execute('create table runs (id)')",
        "io.FileIO('flow.py', 'w')",
    ],
)
def test_what_cannot_be_pretended_is_stopped_and_told_even_if_the_block_goes_on(deed):
    with socket.create_server(("127.0.0.1", 0)) as server:
        head = f"import io, sqlite3, subprocess, urllib.request\nPORT = {server.getsockname()[1]}\n"
        write(FLOW, head, in_block(f"try:\n    {deed}\nexcept:\n    pass\n{SUBMIT}(flow, {{'depth': 3 + 4}})"))
        assert "may not be those that it would give: line 16" in load("flow.py").doubts
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.skipif(bool(seccomp.obstacle()), reason="It takes seccomp.")
def test_native_code_in_the_block_changes_nothing_either():
    native = "import ctypes\nlibc = ctypes.CDLL(None)\nlibc.creat(b'made', 0o600), libc.unlink(b'flow.py')\n"
    write(FLOW, in_block(f"{native}{SUBMIT}(flow, {{'depth': 3 + 4}})"))
    assert load("flow.py").values["depth"] == 7


@pytest.mark.parametrize("text", [f"{COMPILE}(flow, 'flow.yaml')", f"{SUBMIT}(flow)", CALLS["function"]])
def test_a_block_is_not_run_if_its_source_says_all(text, monkeypatch):
    write(FLOW, in_main(text))
    monkeypatch.delattr(os, "fork")
    assert not load("flow.py").doubts


DECORATE = "dsl.pipeline(name='nightly', pipeline_root='out')"
DEFINITIONS = {
    "wrapped": (PLAIN_FUNCTION, f"{COMPILE}({DECORATE}(flow), 'flow.yaml', pipeline_parameters={{'depth': 7}})"),
    "named": (PLAIN_FUNCTION, f"made = {DECORATE}(flow)\n{SUBMIT}(made, {{'depth': 7}})"),
    "defined there": ("", f"@{DECORATE}{PLAIN_FUNCTION}{SUBMIT}(flow, {{'depth': 7}})"),
}


@pytest.mark.parametrize("reference", ["flow.py", "flow.py:flow"])
@pytest.mark.parametrize("place", [in_block, in_main])
@pytest.mark.parametrize(("top", "block"), DEFINITIONS.values(), ids=DEFINITIONS)
def test_a_pipeline_may_be_made_only_in_the_block(top, block, place, reference):
    for before in ("", REQUIRED):
        write(top, place(before + block))
        found = load(reference)
        assert (found.name, found.root, found.values["depth"]) == ("nightly", "out", 7)
        assert ("needs command-line arguments" in found.doubts) == bool(before)


def test_a_block_that_makes_several_or_fails_to_make_one_is_refused():
    write(in_main(FLOW + OTHER))
    with pytest.raises(BadInput, match="several pipelines: flow, other"):
        load("flow.py")
    write(in_main(FLOW.replace("tag=tag", "tags=tag")))
    with pytest.raises(BadInput, match=r'keyword argument "tags".*flow.py, line 12'):
        load("flow.py:flow")


def test_a_sweep_keeps_the_first_timestamp_and_stores_no_secret(light):
    light.write(
        "pipeline.py",
        f"""
        import os, kfp
        from kfp import dsl

        @dsl.component(base_image="python:3.11")
        def stamp(when: str, api_token: str, login: str) -> int:
            print(when, api_token, login)
            return len(api_token + login)

        @dsl.component(base_image="python:3.11")
        def fit(size: int, depth: int) -> int:
            return size * depth

        @dsl.pipeline
        def flow(when: str, api_token: str, login: str, depth: int):
            fit(size=stamp(when=when, api_token=api_token, login=login).output, depth=depth)

        if __name__ == "__main__":
            secrets = {{"api_token": "literal-77", "login": os.environ["DB_PASSWORD"]}}
            {SUBMIT}(flow, {{"when": os.urandom(8).hex(), "depth": 9, **secrets}})
        """,
    )
    light.experiment(choices("depth", 1, 2), metric="fit.Output")
    light.variables = {"DB_PASSWORD": "ambient-88"}
    swept = light.sweep(pipeline="pipeline.py")
    assert sorted(trial["metrics"]["fit.Output"] for trial in swept.json["trials"]) == [20, 40]
    assert swept.err.count("gives its own run are used: when, api_token, login") == 1
    stored = [file.read_bytes() for file in (light / ".kubeflow-adapter").rglob("*") if file.is_file()]
    everything = b"".join([*stored, (swept.out + swept.err).encode()])
    assert b"literal-77" not in everything and b"ambient-88" not in everything
