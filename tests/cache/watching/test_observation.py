"""What is recorded of loading and of a step, what stays out of that, and how a miss is explained."""

import os
import shutil

import pytest

from kubeflow_adapter.runtime.step.attempt import close_abandoned
from kubeflow_adapter.store import State
from tests.support.workspace import PLAIN, TOY, Workspace, choices, output_of

STEP = """
    @component
    def Step(out: OutputArtifact[Model], n: Parameter[int] = 0):
        {body}

    def create():
        return pipeline_of(Step(n=0))
"""


def one_step(workspace, body, top=""):
    workspace.pipeline(f"    {top}" + STEP.format(body=body))


def test_an_item_of_a_plain_dict_counts_only_for_the_steps_that_read_it(empty):
    empty.write("config.yaml", "buckets: 1\ntrain: {rate: 1}")
    empty.pipeline("""
        import logging, yaml
        CONFIG = yaml.safe_load(open("config.yaml"))
        logging.info("Using %s", CONFIG)

        @component
        def Transform():
            report_metrics({"n": CONFIG["buckets"]})

        @component
        def Train():
            report_metrics({"n": CONFIG["train"].get("rate", 0) + CONFIG.get("more", 0)})

        def create():
            return pipeline_of(Transform(), Train())
    """)
    empty.run()
    empty.edit("config.yaml", "rate: 1", "rate: 2")
    result = empty.run()
    assert result.computed == {"Train"}
    assert result.steps["Train"]["reason"] == "code pipeline.py:CONFIG['train']['rate'] changed"
    empty.edit("config.yaml", "buckets", "more: 5\nbuckets")
    assert empty.run().steps["Train"]["metrics"] == {"n": ["7"]}


def test_a_log_does_not_count_and_other_files_that_a_step_wrote_must_be_as_it_left_them(empty):
    empty.write("log", "earlier")
    empty.write(
        "work.py",
        """
        import os, shutil, tempfile, tensorflow as tf
        from pathlib import Path

        def work():
            with open("log", "a") as log:
                log.write("more" if os.path.exists("log") else "")
            Path("state").write_text(str(os.getpid()))
            if not os.path.exists("made"):
                os.makedirs("made/inner")
            with tempfile.TemporaryDirectory() as folder:
                tf.io.write_file(f"{folder}/native", Path("state").read_text())
                shutil.copytree(folder, "made/copy", dirs_exist_ok=True)
                os.listdir(folder)
        """,
    )
    one_step(empty, "work.work()", top="import work")
    assert not empty.run().steps["Step"]["notes"]
    empty.write("log", "edited")
    empty.write("made/by-the-user", "")
    assert not empty.run().computed
    empty.write("state", "edited")
    assert empty.run().steps["Step"]["reason"] == "what it left at state changed"
    (empty / "made/copy/native").unlink()
    assert empty.run().computed


def test_why_names_the_file_and_an_edit_that_is_undone_is_reused(empty):
    one_step(empty, "open('words').read()")
    runs = []
    for text in ("one", "two", "one"):
        empty.write("words", text)
        runs.append(empty.run())
    assert [run.steps["Step"]["state"] for run in runs] == ["executed", "executed", "reused"]
    assert runs[2].steps["Step"]["outputs"] == runs[0].steps["Step"]["outputs"]
    explained = empty.cli("why", runs[1].json["run_id"], "Step").out
    assert "file words changed" in explained
    assert len(empty.cli("impact", "words", "--json").json["steps"]) == 3
    assert f"compared with Step of run {runs[0].json['run_id']}" in explained


def test_a_resumed_run_computes_a_step_again_whose_file_has_changed(empty):
    one_step(empty, "open('words').read()")
    for text in ("one", "two"):
        empty.write("words", text)
        assert empty.run("--run-id", "same").computed == {"Step"}


def test_a_file_that_is_edited_while_its_step_runs_keeps_the_result_from_reuse(toy):
    toy.edit("pipeline.py", 'probe.enter("Load")', 'open("words").read(), probe.enter("Load")')
    toy.write("words", "one")
    toy.write("hold-Load", "")
    running = toy.start("run", PLAIN, "--json")
    toy.pid_in("Load")
    toy.write("words", "three")
    (toy / "hold-Load").unlink()
    assert "while it ran, file words changed" in running.wait(0).steps["Load"]["notes"][0]
    assert "Load" in toy.run(pipeline=PLAIN).computed


def test_a_moved_checkout_reads_its_own_files(empty, tmp_path, zygote):
    one_step(empty, "open('words').read(), open('../beside').read()")
    shared = ["--store", tmp_path / "store.sqlite", "--root", tmp_path / "root"]
    empty.write("words", "one")
    empty.write("../beside", "one")
    empty.run(*shared)
    other = Workspace(shutil.copytree(empty.folder, tmp_path / "elsewhere/copy"), zygote)
    other.write("../beside", "one")
    assert not other.run(*shared).computed
    other.write("../beside", "two")
    assert other.run(*shared).computed

    empty.write("sub/words", "two")
    empty.write("beside", "one")
    assert Workspace(empty / "sub", zygote).run(*shared, pipeline=f"../{TOY}").computed


def test_identity_and_secrets_never_count_and_no_value_is_stored(empty):
    top = "WHO = f\"{os.getenv('KFP_POD_NAME')} {os.getenv('TOKEN')}\""
    one_step(empty, "WHO, os.getenv('KFP_POD_UID'), os.getenv('TOKEN'), os.getenv('REGION')", top)
    pod = {"KUBEFLOW_ADAPTER_SECRETS": "TOKEN", "REGION": "s3cret-region"}
    empty.run(KFP_POD_NAME="pod-one", KFP_POD_UID="1", TOKEN="s3cret-one", **pod)
    assert not empty.run(KFP_POD_NAME="pod-two", KFP_POD_UID="2", TOKEN="s3cret-two", **pod).computed
    moved = empty.run(KFP_POD_NAME="pod-two", TOKEN="s3cret-two", **pod | {"REGION": "s3cret-other"})
    assert moved.steps["Step"]["reason"] == "variable REGION changed"
    assert b"s3cret" not in b"".join(p.read_bytes() for p in (empty / ".kubeflow-adapter").rglob("*") if p.is_file())


def test_a_path_that_holds_the_value_of_env_is_checked_and_not_stored(empty):
    one_step(empty, "open(os.environ['MODE'] + '.txt').read()")
    states = []
    for text in ("one", "one", "two"):
        empty.write("s3cret.txt", text)
        states.append(empty.run("--env", "MODE=s3cret").steps["Step"])
    assert [step["state"] for step in states] == ["executed", "reused", "executed"]
    assert states[2]["reason"] == "file ${MODE}.txt changed"
    assert b"s3cret" not in (empty / ".kubeflow-adapter/metadata.sqlite").read_bytes()


def test_why_says_that_the_key_was_widened_and_how_to_narrow_it(empty):
    one_step(empty, "BOX", top="import threading; BOX = threading.Lock(), open('words').read()")
    empty.write("words", "one")
    empty.run()
    empty.write("words", "two")
    explained = empty.cli("why", empty.run().json["run_id"], "Step").out
    assert "file words" in explained
    assert "a lock object in BOX cannot be digested, so all that loading read counts. To narrow that" in explained


@pytest.mark.parametrize("seed", ["random.seed()", "SEED = None; random.seed(SEED)"])
def test_a_generator_that_is_seeded_by_chance_is_as_good_as_unseeded(empty, seed):
    one_step(empty, "random.random()", top=f"import random; {seed}")
    empty.run()
    assert not empty.run().computed


def test_under_a_debugger_all_that_loading_read_counts(empty):
    one_step(empty, "pass", top="import decimal; decimal.getcontext().prec = int(open('digits').read())")
    script = f"""
        import sys
        from kubeflow_adapter import LocalDagRunner

        sys.settrace(debugger := lambda *_: None)
        (step,) = LocalDagRunner().run({TOY!r}).steps
        print(step.state, sys.gettrace() is debugger, *step.notes)
    """
    for digits in ("5", "6"):
        empty.write("digits", digits)
        assert empty.python(script).out.startswith("executed True a debugger")


@pytest.mark.parametrize("where", ["top", "step"])
def test_a_file_that_is_edited_in_mid_sweep_fails_the_later_trials(toy, where):
    if where == "top":
        toy.edit("pipeline.py", "HERE =", "open('words').read()\nHERE =")
    else:
        toy.edit("pipeline.py", 'probe.enter("Train", rate)', 'open("words").read()')
    toy.write("words", "one")
    toy.write("hold-Judge", "")
    toy.experiment(choices("rate", 0.1, 0.2), parallelTrialCount=1)
    running = toy.start("sweep", TOY, "experiment.yaml", "--json", "--until", "Judge")
    toy.pid_in("Judge")
    toy.write("words", "two")
    (toy / "hold-Judge").unlink()
    first, second = running.wait().json["trials"]
    assert (first["state"], second["state"]) == ("succeeded", "failed")
    assert "Since the experiment began, file words changed" in second["error"]
    assert where == "step" or "file words changed" in toy.refusal("sweep", TOY, "experiment.yaml", "--until", "Judge")


def test_a_file_that_a_steps_child_process_writes_anew_in_each_trial_fails_none(toy):
    body = 'os.system(f"sleep 0.1; echo {rate} > scratch-$(echo file)"), open("scratch-" + "file").read()'
    toy.edit("pipeline.py", 'probe.enter("Train", rate)', body)
    toy.experiment(choices("rate", 0.1, 0.2), parallelTrialCount=1)
    assert [trial["state"] for trial in toy.sweep().json["trials"]] == ["succeeded"] * 2


def test_parallel_trials_share_a_step_that_reads_a_file_and_a_later_sweep_sees_its_edit(toy):
    toy.edit("pipeline.py", "total + buckets", "total + buckets + int(open('bonus').read())")
    toy.experiment(choices("rate", 0.1, 0.2), parallelTrialCount=2)
    scores = []
    for bonus in ("0", "100"):
        toy.write("bonus", bonus)
        scores.append(max(t["metrics"]["score"] for t in toy.sweep("--restart", TOY_SECONDS="0.2").json["trials"]))
    assert (scores, toy.calls()["Load"], toy.calls()["Prepare"]) == ([13, 113], 1, 2)


def test_an_ordinary_run_is_compared_with_the_last_ordinary_or_promoted_step(toy):
    def compared_with(rate):
        run_id = toy.run("--param", f"rate={rate}").json["run_id"]
        why = toy.cli("why", run_id, "Train", "--json").json
        return why["compared_with"]["run_id"], why["changes"][0]["before"], run_id

    first = toy.run().json["run_id"]
    toy.experiment(choices("rate", 0.2, 0.9), parallelTrialCount=1)
    toy.sweep()
    assert compared_with(0.6)[:2] == (first, "0.5")
    promoted = toy.promote().json["run_id"]
    assert compared_with(0.7)[:2] == (promoted, "0.2")


def test_custom_artifact_types_and_classes_in_custom_config_count(empty):
    empty.write("kinds.py", "import tfx.v1\nclass Table(tfx.v1.dsl.Artifact):\n    TYPE_NAME = 'Table'\n    ROWS = 1")
    empty.write("nets.py", "class Net:\n    units = 1\nclass Other:\n    units = 7")
    empty.write("model.py", "import os\ndef run_fn(a): os.makedirs(a.serving_model_dir), a.custom_config['net'].units")
    empty.write("data/Split-train/x", "")
    empty.pipeline("""
        import kinds, nets

        @component
        def Fill(table: OutputArtifact[kinds.Table]):
            pass

        def create():
            data = tfx.dsl.Importer("data", Examples, properties={"split_names": '["train", "eval"]'})
            given = {"examples": data.outputs["result"], "custom_config": {"net": nets.Net}}
            return pipeline_of(data, tfx.components.Trainer(module_file="model.py", **given), Fill())
    """)
    empty.run()
    empty.edit("nets.py", "units = 7", "units = 8")
    assert not empty.run().computed
    empty.edit("nets.py", "units = 1", "units = 2")
    empty.edit("kinds.py", "ROWS = 1", "ROWS = 2")
    steps = empty.run().steps
    assert [steps[node]["reason"] for node in ("Trainer", "Fill")] == [
        "code nets.py:Net changed",
        "code kinds.py:Table changed",
    ]


def test_a_slow_second_runner_leaves_a_completed_execution_alone(toy):
    toy.write("hold-Load", "")
    running = toy.start("run", PLAIN, "--json")
    toy.pid_in("Load")
    (stale,) = [e for e in toy.store.every_execution() if e.is_running]
    close_abandoned(toy.store, stale, "it never ended")
    assert toy.store.execution(stale.id).state is State.RUNNING
    os.unlink(toy / "hold-Load")
    loaded = output_of(running.wait(0).steps["Load"])
    close_abandoned(toy.store, stale, "it never ended")
    assert toy.store.execution(stale.id).state is State.COMPLETE
    assert output_of(toy.run(pipeline=PLAIN).steps["Load"]) == loaded
