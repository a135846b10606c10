"""Each computed step starts from the state that loading left, and ends as a program does."""

import gzip
import json
import random
import signal

import numpy
import psutil
import pytest

from tests.support.workspace import TOY, choices, output_of
from tests.support.zygote import eventually

DRAWS = """
    import random
    import numpy
    {at_import}
    SEEN = []
    ROWS = open(__file__, buffering=1)

    @component
    def Draw(out: OutputArtifact[Examples], n: Parameter[int], before: InputArtifact[Examples] = None):
        found = [random.random(), numpy.random.rand(), len(SEEN), os.environ.get("LEFT"), os.getcwd(), os.getpid()]
        Path(out.uri, "found").write_text(json.dumps([*found, len(ROWS.read())]))
        report_metrics({{"score": found[0] + found[1]}})
        SEEN.append(1)
        os.environ["LEFT"] = "behind"
        os.chdir("/")

    def create():
        first = Draw(n=0).with_id("First")
        return pipeline_of(first, Draw(n=0, before=first.outputs["out"]).with_id("Second"))
"""
SEEDS = "random.seed(0); numpy.random.seed(1)"
SEEDED = [random.Random(0).random(), numpy.random.RandomState(1).rand()]
USES_TENSORFLOW = "import tensorflow as tf; tf.matmul([[1.0]], [[2.0]]); "
STARTS_A_THREAD = "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start(); "


def found_by(steps):
    return [json.loads((output_of(step) / "found").read_text()) for step in steps]


@pytest.mark.parametrize("options", [[], ["--store", ":memory:"]], ids=["in processes", "in memory"])
def test_a_step_starts_as_loading_left_things(empty, options):
    empty.pipeline(DRAWS.format(at_import=SEEDS))
    first, second = found_by(empty.run(*options).json["steps"])
    assert first[:2] == second[:2] == SEEDED
    assert first[3:5] == second[3:5] == [None, str(empty.folder)]
    # Globals and open files are what only a process can put back.
    assert (second[2], first[5] == second[5], first[6] == second[6]) == (
        (1, True, False) if options else (0, False, True)
    )


@pytest.mark.parametrize("options", [[], ["--store", ":memory:"]], ids=["in processes", "in memory"])
def test_generators_that_loading_only_drew_from_are_seeded_anew(empty, options):
    empty.pipeline(DRAWS.format(at_import="random.random(); numpy.random.randn()"))
    steps = [step for _ in range(2) for step in empty.run("--no-cache", *options).json["steps"]]
    assert len({number for found in found_by(steps) for number in found[:2]}) == 8


@pytest.mark.parametrize("loading", ["", USES_TENSORFLOW, STARTS_A_THREAD], ids=["plain", "TensorFlow", "a thread"])
def test_equivalent_trials_score_the_same_whoever_computes_the_shared_step(empty, loading):
    empty.pipeline(DRAWS.format(at_import=loading + SEEDS))
    if loading == USES_TENSORFLOW:  # In a mere fork, this would hang.
        empty.edit("pipeline.py", "SEEN.append(1)", "tf.linalg.matmul(tf.ones([300, 300]), tf.ones([300, 300]))")
    empty.experiment(choices("Second.n", 1, 2, 3), parallelTrialCount=1)
    trials = empty.sweep().json["trials"]
    assert [(trial["metrics"]["score"], trial["computed"]) for trial in trials] == [(sum(SEEDED), n) for n in (2, 1, 1)]


@pytest.mark.thorough
def test_after_tensorflow_was_used_a_reference_is_loaded_again_and_an_object_runs_here(empty):
    empty.pipeline(DRAWS.format(at_import=USES_TENSORFLOW + SEEDS))
    printed = empty.python("""
        import json, os
        import pipeline
        from kubeflow_adapter import LocalDagRunner

        runs = [LocalDagRunner(cache=False).run(given) for given in ("pipeline.py:create", pipeline.create())]
        print(json.dumps([os.getpid(), *(run.to_json()["steps"] for run in runs)]))
    """)
    caller, again, here = printed.json
    assert [[*found[:3], found[5] == caller] for found in found_by(again)] == [[*SEEDED, 0, False]] * 2
    assert [[*found[:2], found[5] == caller] for found in found_by(here)] == [[*SEEDED, True]] * 2


@pytest.mark.thorough
def test_a_step_that_loads_other_values_than_its_key_has_is_not_reused(empty):
    empty.pipeline(DRAWS.format(at_import=STARTS_A_THREAD + "LIMIT = Path('limit').read_text()"))
    empty.edit("pipeline.py", "SEEN.append(1)", "LIMIT, print(0, file=open('limit', 'a'), flush=True)")
    empty.write("limit", "1")
    first, second = empty.run().json["steps"]
    assert ["gave other code or values" in str(step["notes"]) for step in (first, second)] == [False, True]
    empty.write("limit", "1")
    assert empty.run().computed == {"Second"}


def test_a_module_files_seed_reaches_only_the_steps_that_import_it(empty):
    for name, seed in (("a", "random.seed(1)"), ("b", "random.seed(2)"), ("c", "")):
        body = "Path(fn_args.serving_model_dir).write_text(repr(random.random()))"
        empty.write(f"{name}.py", f"import random\nfrom pathlib import Path\n{seed}\ndef run_fn(fn_args):\n    {body}")
    empty.write("data/Split-train/rows", "")
    empty.pipeline("""
        import random
        random.seed(0)

        def create():
            splits = {"split_names": '["train", "eval"]'}
            data = tfx.dsl.Importer("data", Examples, properties=splits).with_id("Data")
            files = {"A": "a.py", "Again": "a.py", "B": "b.py", "C": "c.py"}
            rows = data.outputs["result"]
            trainers = [tfx.components.Trainer(examples=rows, module_file=f).with_id(n) for n, f in files.items()]
            return pipeline_of(data, *trainers)
    """)
    steps = empty.run().steps
    drawn = [
        float((output_of(steps[name], "model") / "Format-Serving").read_text()) for name in ("A", "Again", "B", "C")
    ]
    assert drawn == [random.Random(seed).random() for seed in (1, 1, 2, 0)]


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_a_step_ends_as_a_program_does_before_its_outputs_are_published(empty, command):
    empty.pipeline("""
        import atexit, gzip, tempfile, threading, time

        SHARED = open("shared.log", "a")
        SHARED.write("loaded ")
        SCRATCH = tempfile.TemporaryDirectory()
        atexit.register(os.write, os.open("exits.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), b"pipeline ")

        @component
        def Fit(model: OutputArtifact[Model], n: Parameter[int]):
            global PLAIN, PACKED, OWN
            PLAIN, PACKED = open(Path(model.uri, "plain"), "w"), gzip.open(Path(model.uri, "packed"), "wt")
            OWN = tempfile.TemporaryDirectory(dir=model.uri)
            for file in (PLAIN, PACKED, SHARED):
                file.write("fitted ")
            atexit.register(report_metrics, {"score": n})
            threading.Thread(target=lambda: (time.sleep(0.3), Path(model.uri, "late").touch())).start()

        @component
        def Check(model: InputArtifact[Model]):
            assert os.path.isdir(SCRATCH.name) and not Path("exits.log").read_text()
            open("seen", "a").write(" ".join(sorted(os.listdir(model.uri))))

        def create():
            fit = Fit(n=1)
            return pipeline_of(fit, Check(model=fit.outputs["model"]))
    """)
    if command == "sweep":  # It loads the pipeline three times before any trial, since SCRATCH differs at each load.
        empty.edit("pipeline.py", ' and not Path("exits.log").read_text()', "")
        empty.experiment(choices("Fit.n", 1))
        assert empty.sweep("--until", "Check").json["trials"][0]["metrics"] == {"score": 1}
    else:
        assert empty.run().steps["Fit"]["metrics"] == {"score": ["1"]}
    loads = 4 if command == "sweep" else 1
    assert (empty / "shared.log").read_text() == "loaded " * loads + "fitted "
    assert (empty / "exits.log").read_text() == "pipeline " * loads
    assert (empty / "seen").read_text() == "late packed plain"

    reused = empty.run("--until", "Fit").steps["Fit"]
    assert (reused["state"], (output_of(reused) / "plain").read_text()) == ("reused", "fitted ")
    assert gzip.decompress((output_of(reused) / "packed").read_bytes()) == b"fitted "


def test_a_steps_children_have_default_signal_handlers(empty):
    empty.pipeline("""
        import hashlib, multiprocessing, signal

        def handlers():
            return [repr(signal.getsignal(number)) for number in (signal.SIGTERM, signal.SIGCHLD, signal.SIGINT)]

        @component
        def Fit():
            worker = multiprocessing.Process(target=hashlib.pbkdf2_hmac, args=("sha256", b"a", b"b", 10**9))
            worker.start()
            worker.terminate()
            worker.join()
            with multiprocessing.Pool(1) as pool:
                Path("seen").write_text(json.dumps([worker.exitcode, *pool.apply(handlers)]))

        def create():
            return pipeline_of(Fit())
    """)
    empty.run()
    defaults = [repr(handler) for handler in (signal.SIG_DFL, signal.SIG_DFL, signal.default_int_handler)]
    assert json.loads((empty / "seen").read_text()) == [-signal.SIGTERM, *defaults]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("os.kill(os.getpid(), 9)", "killed by SIGKILL, most likely for lack of memory"),
        ("import ctypes; ctypes.string_at(0)", "killed by SIGSEGV"),
        ("os._exit(0)", "exited with status 0"),
        ("import atexit; atexit.register(os.abort)", "killed by SIGABRT"),
        ("raise SystemExit(3)", "SystemExit: 3"),
    ],
)
def test_a_crash_fails_its_step_with_the_cause_and_the_run_records_it(toy, ending, cause):
    toy.edit(
        "pipeline.py", '    report_metrics({"score": score})', f'    report_metrics({{"score": score}})\n    {ending}'
    )
    result = toy.run("--run-id", "r", status=1)
    assert result.nodes("skipped") >= {"Judge", "Pusher"}
    stored = toy.lineage.why("r", "Train").step
    assert (stored.state, cause in stored.error, stored.metrics) == ("failed", True, {"score": ["12.7"]})
    assert result.steps["Train"]["error"] == stored.error
    assert "stale" not in toy.cli("doctor").out


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_no_step_outlives_its_run(toy, number):
    toy.write("hold-Load", "")
    run = toy.start("run", TOY)
    toy.pid_in("Load")
    children = psutil.Process(run.pid).children(recursive=True)
    run.signal(number)
    run.wait()
    assert len(children) == 2
    eventually(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children))
