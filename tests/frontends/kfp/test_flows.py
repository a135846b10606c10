"""Each kind of KFP's control flow gives what `kfp.local` gives."""

import shutil
import subprocess

import pytest

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.frontends.kfp import conditions
from tests.support import plain, servers
from tests.support.plain import PLAIN, value_of
from tests.support.servers import REPOSITORY
from tests.support.workspace import Workspace

FLOWS = REPOSITORY / "tests/support/flows.py"
FAILS = "the run fails"

JOURNALS = {
    "parameters": ["kinds True 7 {'name': 'tree'}", 'share 0.25 <it\'s "x">', "task 0 note-2"],
    "artifacts": ["read beside", "read forest {'framework': 'returned'}", "read tree {'framework': 'TREE'}"],
    "importers": ["read 1,2 {'source': 'fixed'}", "read 1,2 {}"],
    "nested": ["nested 0 second", "nested [0.0, 1.0]"],
    "branches": ["branch 0 five"],
    "branches_of_artifacts": ["read forest {'framework': 'FOREST'}"],
    "loops": ["collected [11.0, 12.0, 13.0]", "read [('tree', 'TREE'), ('forest', 'FOREST')]"],
    "loops_within_loops": ["grid [[11.0, 12.0], [21.0, 22.0]]"],
    "branch_in_loop": ["letter 0 a", "letter 0 c"],
    "exit_after_success": ["inside 0 None", "status SUCCEEDED exit-handler-1 0"],
    "exit_after_failure": ["apart 0 goes on", "status FAILED exit-handler-1 1", FAILS],
    "retries": ["retried 0 after 3"],
    "retries_run_out": [FAILS],
    "variables": ["other 0 unset", "set 0 green"],
}


def journal_in(folder, has_failed):
    lines = (folder / "journal").read_text().splitlines() if (folder / "journal").exists() else []
    return sorted(lines) + [FAILS] * has_failed


@pytest.mark.parametrize("flow", JOURNALS)
def test_a_flow_gives_its_journal(light, light_zygote, flow):
    light.write("rows", "1,2")
    here = Workspace(light / flow, light_zygote)
    shutil.copy(FLOWS, here.folder)
    ended = here.start("run", f"flows.py:{flow}", "--jobs", 2).wait()
    assert journal_in(here.folder, ended.status == 1) == JOURNALS[flow], ended.out + ended.err


@pytest.mark.thorough
def test_kfp_local_gives_the_same_journals(tmp_path):
    (tmp_path / "rows").write_text("1,2")
    # kfp.local 2.18 cannot run a OneOf of artifacts.
    expected = {flow: journal for flow, journal in JOURNALS.items() if flow != "branches_of_artifacts"}
    ended = subprocess.run([servers.peer("kfp"), "-I", FLOWS, *expected], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-2000:]
    assert {flow: journal_in(tmp_path / flow, (tmp_path / flow / "failed").exists()) for flow in expected} == expected


def test_each_item_of_a_loop_is_a_step_of_its_own(light):
    plain.write(
        light,
        """
        @component
        def square(n: int, power: int = 2) -> int:
            return n**power

        @component
        def total(values: list) -> int:
            return sum(values)

        @dsl.pipeline
        def p(numbers: List[int] = [1, 2, 3]):
            with dsl.ParallelFor(numbers) as n, dsl.If(n != 2):
                squared = square(n=n)
            total(values=dsl.Collected(squared.output))
        """,
    )
    first = light.run(pipeline=PLAIN)
    assert (first.computed, value_of(first.steps["total"])) == ({"square.0", "square.2", "total"}, 10)
    assert first.steps["square.1"]["reason"] == "its condition is false: 2 != 2"
    assert light.run("--param", "numbers=[1, 2, 4]", pipeline=PLAIN).computed == {"square.2", "total"}
    assert light.run("--force", "square", pipeline=PLAIN).computed == {"square.0", "square.2"}
    assert value_of(light.run("--param", "square.power=3", pipeline=PLAIN).steps["total"]) == 28
    none = light.run("--param", "numbers=[]", pipeline=PLAIN).steps
    assert (none["square"]["reason"], value_of(none["total"])) == ("its loop has no items", 0)


def test_a_loop_keeps_to_its_parallelism(light):
    plain.write(
        light,
        """
        @component
        def wait(n: int):
            import time
            time.sleep(0.2)

        @dsl.pipeline
        def p():
            with dsl.ParallelFor([1, 2, 3, 4], parallelism=2) as n:
                wait(n=n)
        """,
    )
    steps = light.run("--jobs", 4, pipeline=PLAIN).steps.values()
    assert max(sum(other["started"] <= step["started"] < other["ended"] for other in steps) for step in steps) == 2


def test_a_task_that_ignores_a_failure_gets_its_default_and_the_run_still_fails(light):
    plain.write(
        light,
        """
        @component
        def broken() -> str:
            raise ValueError("no luck")

        @component
        def clean_up(message: str = "nothing came") -> str:
            return message

        @dsl.pipeline
        def p():
            clean_up(message=broken().output).ignore_upstream_failure()
        """,
    )
    steps = light.run(pipeline=PLAIN, status=1).steps
    assert steps["broken"]["error"] == f"ValueError: no luck ({light / PLAIN}, line 14)"
    assert value_of(steps["clean-up"]) == "nothing came"


def test_a_nested_pipeline_that_is_used_twice_names_its_tasks_and_inputs_by_the_call(light):
    shutil.copy(FLOWS, light.folder)
    steps = light.run("--param", "add-twice-2.step=-9", pipeline="flows.py:nested").steps
    assert (value_of(steps["add"]), value_of(steps["add-twice.add-2"]), value_of(steps["add-twice-2.add-2"])) == (
        2,
        22,
        4,
    )


X = "inputs.parameter_values['x']"


@pytest.mark.parametrize(
    ("condition", "x", "holds"),
    [
        (f"{X} == 'it's && more'", "it's && more", True),
        (f'{X} == "a \\"b\\" && c"', 'a "b" && c', True),
        (f"!(int({X}) > 1) && int({X}) >= -1", -1, True),
        (f"!(int({X}) > 1) && !(int({X}) == 0)", 0, False),
        (f"!(1 < int({X}))", 2, False),
        (f"{X} == true", True, True),
        (f"{X} < 1e-05", 0.0001, False),
        (f"{X} == '007'", "007", True),
    ],
)
def test_conditions_are_read_as_the_compilers_write_them(condition, x, holds):
    assert all(comparison.holds({"x": x}.get) for comparison in conditions.parse(condition, "task")) == holds


def test_any_other_condition_is_refused():
    with pytest.raises(BadInput, match="does not write"):
        conditions.parse(f"__import__('os').getpid() > {X}", "task")
