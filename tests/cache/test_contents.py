"""Equal inputs are equal, whoever made them. An output that is no longer what was published is not handed on."""

import os
import shutil
import subprocess

import pytest
from kfp import dsl

from kubeflow_adapter.cache import data, outputs
from kubeflow_adapter.store.client import Store
from tests.support import plain
from tests.support.plain import PLAIN, value_of
from tests.support.workspace import PLAIN as TFX_PLAIN, choices, output_of

TWO_STEPS = """
@component
def make(n: int, rows: Output[Dataset]):
    import os
    {body}

@component
def use(rows: Input[Dataset]) -> float:
    print("use 0", file=open("calls.log", "a"), flush=True)
    return {result}

@dsl.pipeline
def p(n: int = 1):
    use(rows=make(n=n).output)
"""


def two_steps(workspace, body, result="int(open(rows.path).read())"):
    return plain.write(workspace, TWO_STEPS.format(body=body, result=result))


def used(workspace, n=1):
    step = workspace.run("--param", f"n={n}", pipeline=PLAIN).steps["use"]
    return step["state"], value_of(step)


def test_two_settings_with_one_result_share_the_later_steps(light):
    two_steps(light, "open(rows.path, 'w').write(str(min(n, 2)))")
    light.experiment(choices("n", 1, 2, 3, 4), metric="use.Output")
    assert sorted(t["metrics"]["use.Output"] for t in light.sweep(pipeline=PLAIN).json["trials"]) == [1, 2, 2, 2]
    assert light.calls() == {"use": 2}


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("rows.metadata['n'] = n", "rows.metadata['n']"),
        ("open(rows.path + '.csv', 'w').write(str(n))", "int(open(rows.path + '.csv').read())"),
        ("os.makedirs(f'{rows.path}/{n}')", "int(__import__('os').listdir(rows.path)[0])"),
        (
            "open(rows.path, 'w'); os.chmod(rows.path, 0o600 + 64 * (n - 1))",
            "1 + __import__('os').access(rows.path, 1)",
        ),
        ("rows.uri = f'/elsewhere/{n}'", "int(rows.uri[-1])"),
    ],
    ids=["metadata", "a file beside it", "an empty folder", "its mode", "its URI"],
)
def test_all_that_a_step_can_see_of_an_input_counts(light, body, result):
    two_steps(light, body, result)
    assert [used(light, 1), used(light, 2)] == [("executed", 1), ("executed", 2)]


def test_what_an_output_links_to_counts(light):
    two_steps(light, "os.symlink(os.path.abspath('raw'), rows.path)", "len(__import__('os').listdir(rows.path))")
    for count in (1, 2):
        light.write(f"raw/{count}", "")
        assert used(light) == ("executed", count)
    assert used(light) == ("reused", 2)


def test_a_file_that_a_step_adds_to_its_input_reaches_no_other(light):
    two_steps(
        light,
        "os.mkdir(rows.path)",
        "[os := __import__('os'), open(f'{rows.path}/{os.getpid()}', 'w'), len(os.listdir(rows.path))][2]",
    )
    assert [value_of(light.run("--force", "use", pipeline=PLAIN).steps["use"]) for _ in range(2)] == [1, 1]


def test_an_output_that_was_edited_in_place_is_made_again(light):
    stored = output_of(two_steps(light, "open(rows.path, 'w').write('1')").run(pipeline=PLAIN).steps["make"])
    before = stored.stat()
    stored.write_text("7")
    os.utime(stored, ns=(before.st_atime_ns, before.st_mtime_ns))
    again = light.run("--force", "use", pipeline=PLAIN)
    assert (again.steps["make"]["reason"], value_of(again.steps["use"])) == (f"{stored} is missing or damaged", 1)


@pytest.mark.parametrize("names", [["large"], [str(number) for number in range(600)]], ids=["large", "many"])
def test_unchanged_outputs_are_not_read_again(tmp_path, monkeypatch, names):
    (folder := tmp_path / "output").mkdir()
    for name in names:
        (folder / name).write_bytes(bytes(5 * 2**20 // len(names)))
    monkeypatch.setattr(data, "is_settled", lambda _: True)
    published, store, read = outputs.inventory([str(folder)]), Store.open(":memory:"), []
    monkeypatch.setattr(data, "file_digest", lambda path, plain=data.file_digest: read.append(path) or plain(path))
    assert (outputs.first_changed(published, store), read) == (None, [])
    os.utime(folder / names[0], (0, 0))
    assert [outputs.first_changed(published, store) for _ in range(2)] == [None, None]
    assert len(read) == len(names)
    with open(folder / names[0], "r+b") as file:
        file.write(b"x")
    assert outputs.first_changed(published, store)


def test_a_loop_computes_only_its_new_items_and_equal_items_stay_apart(light):
    plain.write(
        light,
        """
        @component
        def days(text: str) -> list:
            return list(text)

        @component
        def fit(day: str) -> str:
            import os
            return day + os.urandom(8).hex()

        @dsl.pipeline
        def p(text: str):
            with dsl.ParallelFor(days(text=text).output) as day:
                fit(day=day)
        """,
    )
    light.run("--param", "text=bc", pipeline=PLAIN)
    grown = light.run("--param", "text=abcb", pipeline=PLAIN)
    values = [value_of(grown.steps[f"fit.{number}"]) for number in range(4)]
    assert grown.computed == {"days", "fit.0", "fit.3"}
    assert ([value[0] for value in values], len(set(values))) == (list("abcb"), 4)


@pytest.mark.skipif(not hasattr(dsl, "EmbeddedInput"), reason="This KFP embeds no files.")
def test_embedded_files_count_by_their_content(light):
    plain.write(
        light,
        """
        @component(embedded_artifact_path="assets")
        def read(assets: dsl.EmbeddedInput[Dataset]) -> str:
            return open(f"{assets.path}/n").read()

        @dsl.pipeline
        def p():
            read()
        """,
    )
    states = []
    for time, text in enumerate("112"):
        light.write("assets/n", text)
        os.utime(light / "assets/n", (time, time))
        step = light.run(pipeline=PLAIN).steps["read"]
        states.append((step["state"], value_of(step)))
    assert states == [("executed", "1"), ("reused", "1"), ("executed", "2")]


def test_a_blessing_is_not_taken_for_an_equal_model(toy):
    toy.edit("pipeline.py", '    Path(model.uri, f"by-{os.getpid()}").touch()\n', "")
    toy.run("--isolated")
    again = toy.run("--isolated", "--force", "Train")
    assert again.steps["Judge"]["reason"] == "its outputs name an input that has been made anew"
    assert toy.run(pipeline=TFX_PLAIN).computed == {"Pusher"}


def test_a_step_that_ends_on_a_full_disk_has_failed(light):
    (disk := light / "../disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk]).returncode:
        assert not os.environ.get("CI")
        pytest.skip("A small disk needs root.")
    try:
        two_steps(light, f"os.system('cat /dev/zero > {disk.resolve()}/filler'); open(rows.path, 'w').write('1')")
        failed = light.start("run", PLAIN, "--json", "--root", disk / "root").wait(1).steps["make"]
        assert "No space left on device" in failed["error"]
        assert not list(disk.glob("root/make/rows/*"))
    finally:
        shutil.rmtree(disk, ignore_errors=True)
        subprocess.run(["umount", disk], check=True)
