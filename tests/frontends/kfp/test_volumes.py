"""Claims and the workspace are folders here, and each trial has its own."""

import os

import pytest
from kfp import dsl

from tests.support import plain
from tests.support.plain import PLAIN, value_of
from tests.support.workspace import choices

WATCHED = pytest.mark.parametrize("watch", ["on", pytest.param("off", marks=pytest.mark.thorough)])

# The tasks find one claim at two paths, which this machine does not have.
TASKS = """
    from kfp import kubernetes

    @component
    def fetch() -> str:
        import os
        print("fetch", 0, file=open("{log}", "a"))
        found = sorted(os.listdir("/kfa-test/in"))
        os.makedirs("/kfa-test/in/rows")
        open("/kfa-test/in/rows/a", "w").write("10")
        os.chdir("/kfa-test/in/rows")
        return f"{{os.path.abspath(*os.listdir())}} after {{found}}"

    @component
    def fit(depth: int):
        import os
        assert not os.system(f"cp -r /kfa-data/rows /kfa-data/copy && echo {{depth}} >> /kfa-data/results.log")
        open("/kfa-data/model", "w").write(str(int(open("/kfa-data/copy/a").read()) + depth))

    @component
    def judge(folder: str) -> float:
        return float(open(folder + "/model").read()) * len(open(folder + "/results.log").readlines())

    @component
    def deploy():
        open("served", "w").write(open("/kfa-data/model").read())

    @dsl.pipeline
    def p(depth: int = 1):
        claim = {claim}
        last = kubernetes.mount_pvc(fetch(), claim, "/kfa-test/in")
        for task in (fit(depth=depth), judge(folder="/kfa-data"), deploy()):
            last = kubernetes.mount_pvc(task.after(last), claim, "/kfa-data")
        kubernetes.DeletePVC(pvc_name=claim).after(last)
"""
CREATED = 'kubernetes.CreatePVC(pvc_name_suffix="-tmp", access_modes=["ReadWriteOnce"], size="1Gi").output'


def write(workspace, claim):
    workspace.experiment(choices("depth", 1, 2, 3), metric="judge.Output", parallelTrialCount=3)
    return plain.write(workspace, TASKS.format(claim=claim, log=workspace / "calls.log"))


def scores(sweep):
    return [trial["metrics"]["judge.Output"] for trial in sweep.json["trials"]]


@WATCHED
def test_a_created_claim_begins_empty_in_each_run_and_trial_and_a_shared_step_runs_once(light, watch):
    write(light, CREATED).variables["KUBEFLOW_ADAPTER_WATCH"] = watch
    assert scores(light.sweep(pipeline=PLAIN)) == [11, 12, 13]
    light.promote(pipeline=PLAIN)
    assert ((light / "served").read_text(), light.calls()) == ("13", {"fetch": 1})
    for depth in (2, 7):
        run = light.run("--param", f"depth={depth}", "--force", "fetch", pipeline=PLAIN)
        assert value_of(run.steps["fetch"]) == "/kfa-test/in/rows/a after []"
        assert (light / "served").read_text() == str(10 + depth)
    assert not any(map(os.path.lexists, ("/kubeflow-adapter", "/kfa-data", "/kfa-test")))


@WATCHED
def test_trials_leave_an_existing_claim_alone_and_promote_writes_the_winners_files(light, tmp_path, watch):
    write(light, '"shared"').variables["KUBEFLOW_ADAPTER_WATCH"] = watch
    (claim := tmp_path / "claim").mkdir()
    (claim / "results.log").write_text("old\n")
    assert scores(light.sweep("--mount", f"shared={claim}", pipeline=PLAIN)) == [22, 24, 26]
    assert ([file.name for file in claim.iterdir()], (claim / "results.log").read_text()) == (["results.log"], "old\n")
    light.promote(pipeline=PLAIN)
    assert [(light / "served").read_text(), (claim / "model").read_text(), light.calls()["fetch"]] == ["13", "13", 1]


def test_what_a_task_reads_of_a_claim_or_a_secret_counts_and_a_missing_folder_is_refused(light):
    plain.write(
        light,
        """
        from kfp import kubernetes

        @component
        def read() -> str:
            import os
            return open("/kfa-data/text").read() + str(os.path.exists("/kfa-login/name"))

        @dsl.pipeline
        def p(claim: str = "data"):
            kubernetes.use_secret_as_volume(kubernetes.mount_pvc(read(), claim, "/kfa-data"), "login", "/kfa-login")
        """,
    )
    for name, text in {"a/text": "a", "b/text": "b", "login/name": "x"}.items():
        light.write(name, text)

    def read(folder):
        step = light.run("--mount", f"data={folder}", "--mount", "login=login", pipeline=PLAIN).steps["read"]
        return step["state"], value_of(step)

    assert "--mount data=FOLDER" in light.refusal("run", PLAIN)
    assert "mounts the Secret login" in light.refusal("run", PLAIN, "--mount", "data=a")
    assert "which is no folder" in light.refusal("run", PLAIN, "--mount", "data=c")
    assert [read("a"), read("a"), read("b")] == [("executed", "aTrue"), ("reused", "aTrue"), ("executed", "bTrue")]
    light.write("b/text", "c")
    assert read("b") == ("executed", "cTrue")


@pytest.mark.skipif(not hasattr(dsl, "WORKSPACE_PATH_PLACEHOLDER"), reason="it needs kfp 2.15")
def test_the_workspace_is_such_a_folder_and_an_empty_dir_is_one_tasks_alone(light):
    plain.write(
        light,
        """
        from kfp import kubernetes

        @component
        def add(file: str, n: int) -> str:
            import os
            assert not os.listdir("/kfa-empty")
            open("/kfa-empty/x", "w").close()
            print(n, end="", file=open(file, "a"))
            return open(file).read()

        @dsl.pipeline(pipeline_config=dsl.PipelineConfig(workspace=dsl.WorkspaceConfig(size="1Gi")))
        def p(n: int = 2):
            first, second = (add(file=f"{dsl.WORKSPACE_PATH_PLACEHOLDER}/x", n=number) for number in (1, n))
            for task in (first, second.after(first)):
                kubernetes.empty_dir_mount(task, "scratch", "/kfa-empty")
            kubernetes.use_secret_as_volume(first, "absent", "/kfa-login", optional=True)
        """,
    )
    assert value_of(light.run(pipeline=PLAIN).steps["add-2"]) == "12"
    second = light.run("--param", "n=3", pipeline=PLAIN)
    assert (second.computed, value_of(second.steps["add-2"])) == ({"add-2"}, "13")


@WATCHED
def test_a_file_that_steps_side_by_side_each_wrote_is_not_read_as_if_it_were_whole(light, watch):
    plain.write(
        light,
        """
        from kfp import kubernetes

        @component
        def add(name: str, n: int):
            print(n, file=open(f"/kfa-data/{name}".format(n), "a"))

        @component
        def total() -> int:
            import pathlib
            return sum(int(line) for file in pathlib.Path("/kfa-data").iterdir() for line in file.open())

        @dsl.pipeline
        def p(name: str):
            claim = kubernetes.CreatePVC(pvc_name="made", access_modes=["ReadWriteMany"], size="1Gi")
            both = [kubernetes.mount_pvc(add(name=name, n=n), "made", "/kfa-data").after(claim) for n in (1, 2)]
            kubernetes.mount_pvc(total(), "made", "/kfa-data").after(*both)
        """,
    ).variables["KUBEFLOW_ADAPTER_WATCH"] = watch
    assert value_of(light.run("--param", "name={}", pipeline=PLAIN).steps["total"]) == 3
    assert "add and add-2 each wrote /kfa-data/all" in light.run("--param", "name=all", pipeline=PLAIN, status=2).err
