"""No stale hit, and every miss explained."""

import os
import shutil
import time

import pytest

from kubeflow_adapter.cache import data
from kubeflow_adapter.store.client import Store
from tests.support.workspace import PLAIN, Workspace, output_of


def why(workspace, result, node):
    return workspace.cli("why", result.json["run_id"], node, "--json").json


def test_why_shows_the_old_and_new_value_and_names_the_upstream_step(toy):
    toy.run(pipeline=PLAIN)
    second = toy.run("--param", "buckets=4", pipeline=PLAIN)

    assert why(toy, second, "Prepare")["changes"] == [
        {"part": "parameters", "name": "buckets", "before": "1", "after": "4"}
    ]
    assert [change["name"] for change in why(toy, second, "Train")["changes"]] == ["prepared from Prepare"]
    assert why(toy, second, "Load")["step"]["computed_by"]["execution_id"] == 2
    assert "Prepare: computing (parameter buckets: 1 -> 4)" in second.err
    toy.run("--param", "buckets=5", pipeline=PLAIN)
    assert "parameter buckets: 1 -> 4" in toy.cli("why", second.json["run_id"], "Prepare").out


def test_an_edit_reruns_only_the_steps_that_reach_it(toy):
    toy.run(pipeline=PLAIN)
    toy.edit("helpers.py", "PEAK = 0.2", "PEAK = 0.3")
    toy.edit("pipeline.py", 'probe.enter("Load")', 'probe.enter(  # Why not.\n        "Load"\n    )')
    result = toy.run(pipeline=PLAIN)
    assert result.computed == {"Train", "Pusher"}
    assert result.steps["Train"]["reason"] == "code helpers.py:PEAK changed"


def test_another_checkout_reuses_the_steps(empty, tmp_path, zygote):
    empty.write("data/a.csv", "x\n1\n2\n3\n4\n5\n6\n")
    empty.write("model.py", "import os\ndef run_fn(fn_args): os.makedirs(fn_args.serving_model_dir)")
    empty.pipeline("""
        def create():
            here = Path(__file__).parent
            examples = tfx.components.CsvExampleGen(input_base=str(here / "data"))
            trainer = tfx.components.Trainer(examples=examples.outputs["examples"], module_file=str(here / "model.py"))
            return pipeline_of(examples, trainer)
    """)
    shared = ["--store", tmp_path / "store.sqlite", "--root", tmp_path / "root"]
    empty.run(*shared)
    shutil.copytree(empty.folder, tmp_path / "copy")
    other = Workspace(tmp_path / "copy", zygote)
    other.write("unrelated.py", "1")
    assert not other.run(*shared).computed

    status = (other / "data/a.csv").stat()
    other.write("data/a.csv", "x\n1\n2\n3\n4\n5\n7\n")
    os.utime(other / "data/a.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert other.run(*shared).steps["CsvExampleGen"]["reason"] == "data data/a.csv changed"


def test_two_module_files_of_one_name_keep_their_own_neighbours(empty):
    for name in "ab":
        empty.write(f"{name}/utils.py", f"NAME = {name!r}")
        empty.write(
            f"{name}/model.py",
            """
            def run_fn(fn_args):
                import os, utils
                os.makedirs(fn_args.serving_model_dir)
                open("trained", "a").write(utils.NAME)
        """,
        )
    empty.write("data/Split-train/x", "")
    empty.pipeline("""
        def create():
            data = tfx.dsl.Importer("data", Examples, properties={"split_names": '["train", "eval"]'})
            trainers = [
                tfx.components.Trainer(examples=data.outputs["result"], module_file=f"{name}/model.py").with_id(name)
                for name in "ab"
            ]
            return pipeline_of(data, *trainers)
    """)
    empty.run()
    empty.write("b/utils.py", "NAME = 'c'")
    assert empty.run().computed == {"b"}
    assert (empty / "trained").read_text() == "abc"


def test_an_installed_package_that_supplies_a_step_counts_by_content(empty):
    empty.pipeline("""
        @component
        def Step():
            report_metrics({"n": 1})

        def create():
            return pipeline_of(Step())
    """)
    empty.write("site-packages/steps-1.0.dist-info/RECORD", "steps.py,,\n")
    (empty / "pipeline.py").rename(empty / "site-packages/steps.py")
    empty.write(
        "pipeline.py", "import os, sys\nsys.path.append(os.path.abspath('site-packages'))\nfrom steps import create"
    )
    empty.run()
    empty.edit("site-packages/steps.py", '"n": 1', '"n": 22')
    assert empty.run().steps["Step"]["metrics"] == {"n": ["22"]}


def test_env_counts_and_the_pod_does_not_and_no_value_is_kept(toy):
    toy.run("--env", "MODE=train", pipeline=PLAIN)
    second = toy.run("--env", "MODE=s3cret-eval", pipeline=PLAIN)
    assert "Prepare" in second.computed
    assert not toy.run("--env", "MODE=s3cret-eval", pipeline=PLAIN, KFP_POD_NAME="other").computed

    explained = toy.cli("why", second.json["run_id"], "Prepare").out
    assert "variable MODE changed" in explained
    toy.edit("helpers.py", "return number * FACTOR", "raise KeyError(__import__('os').environ['MODE'])")
    failed = toy.run("--env", "MODE=s3cret-eval", status=1)
    kept = b"".join(path.read_bytes() for path in (toy / ".kubeflow-adapter").rglob("*") if path.is_file())
    assert "s3cret" not in explained + failed.out + failed.err
    assert b"s3cret" not in kept


def test_a_step_can_declare_variables_files_and_never_being_reused(empty):
    empty.write("tables/a.txt", "1")
    empty.pipeline("""
        @component
        def Step():
            pass

        def create():
            return pipeline_of(
                declare(Step().with_id("Env"), env="REGION"),
                declare(Step().with_id("Files"), files=["tables/*.txt"]),
                declare(Step().with_id("Always"), reuse=False),
                Step().with_id("Plain"),
            )
    """)
    empty.run(REGION="eu")
    assert empty.run(REGION="eu").computed == {"Always"}
    empty.write("tables/b.txt", "2")
    result = empty.run(REGION="us")
    assert {node: step["reason"] for node, step in result.steps.items() if node in result.computed} == {
        "Always": "it is never reused",
        "Env": "variable REGION changed",
        "Files": "data tables/b.txt is new",
    }


def test_missing_outputs_are_a_miss_that_says_why(toy):
    prepared = output_of(toy.run(pipeline=PLAIN).steps["Prepare"])
    shutil.rmtree(prepared)
    result = toy.run(pipeline=PLAIN)
    assert result.computed == {"Prepare"}
    assert result.steps["Prepare"]["reason"] == f"{prepared} is missing or damaged"

    (output_of(result.steps["Train"]) / "Format-Serving/score").unlink()
    assert toy.run(pipeline=PLAIN).computed == {"Train", "Pusher"}
    shutil.rmtree(toy / "serving")
    assert toy.run(pipeline=PLAIN).computed == {"Pusher"}
    assert list(toy.folder.glob("serving/*/score"))


def test_after_force_the_new_result_is_the_one_reused(toy):
    toy.run(pipeline=PLAIN)
    forced = toy.run("--force", "Prepare", pipeline=PLAIN)
    assert forced.computed == {"Prepare"}
    assert toy.run(pipeline=PLAIN).steps["Prepare"]["outputs"] == forced.steps["Prepare"]["outputs"]


@pytest.mark.parametrize("source", ['tfx.dsl.Importer("schema", Schema)', 'ImportSchemaGen("schema/schema.pbtxt")'])
def test_a_schema_edited_in_place_is_read_again_and_named(empty, source):
    empty.write("schema/schema.pbtxt", 'feature { name: "a" }')
    empty.pipeline(f"""
        ImportSchemaGen = tfx.components.ImportSchemaGen

        @component
        def Use(schema: InputArtifact[Schema]):
            pass

        def create():
            source = {source}.with_id("Source")
            return pipeline_of(source, Use(schema=next(iter(source.outputs.values()))))
    """)
    empty.run()
    assert not empty.run().computed
    empty.write("schema/schema.pbtxt", 'feature { name: "b" }')
    result = empty.run()
    assert result.computed == {"Source", "Use"}
    assert result.steps["Source"]["reason"] == "data schema/schema.pbtxt changed"


def test_data_edited_while_a_step_runs_is_not_indexed(toy):
    toy.write("hold-Load", "")
    running = toy.start("run", PLAIN, "--json")
    toy.pid_in("Load")
    toy.write("data/numbers.txt", "100")
    (toy / "hold-Load").unlink()
    assert "will not be reused" in running.wait(0).steps["Load"]["notes"][0]
    toy.write("data/numbers.txt", "1\n2\n3\n")
    assert toy.run(pipeline=PLAIN).steps["Train"]["metrics"] == {"score": ["12.7"]}


def test_a_query_is_a_source_and_beam_arguments_do_not_count(empty):
    empty.pipeline("""
        import apache_beam as beam
        import tensorflow as tf
        from tfx.components.example_gen import base_example_gen_executor, component as example_gen
        from tfx.dsl.components.base.executor_spec import BeamExecutorSpec

        class Executor(base_example_gen_executor.BaseExampleGenExecutor):
            def GetInputSourceToExamplePTransform(self):
                return beam.ptransform_fn(lambda p, *_, **__: p | beam.Create([tf.train.Example()] * 9))

        class Query(example_gen.QueryBasedExampleGen):
            EXECUTOR_SPEC = BeamExecutorSpec(Executor)

        def create(flag: str):
            query = Query(input_config=tfx.proto.Input(splits=[{"name": "all", "pattern": "SELECT 1"}]))
            return pipeline_of(query, beam_pipeline_args=[flag])
    """)
    empty.run("--arg", "flag=--direct_num_workers=1")
    assert empty.run("--arg", "flag=--job_name=other").steps["Query"]["reason"] == "it is a source: it runs a query"
    again = empty.cli("run", "pipeline.py:create", "--arg", "flag=--job_name=third", "--reuse", "Query")
    assert "Query  reused" in again.out
    assert "it is a source (it runs a query), and its result of" in again.out


def test_a_remote_file_counts_by_its_stores_version(toy):
    printed = toy.python("""
        import time, tensorflow as tf
        from tfx import v1 as tfx
        from tfx.dsl.io import fileio, filesystem_registry
        from tfx.dsl.io.plugins.tensorflow_gfile import TensorflowFilesystem
        from kubeflow_adapter import LocalDagRunner

        class InMemory(TensorflowFilesystem):
            SUPPORTED_SCHEMES = ["ram://"]

        filesystem_registry.DEFAULT_FILESYSTEM_REGISTRY.register(InMemory, priority=0)
        def run(uri):
            source = tfx.dsl.Importer(uri, tfx.types.standard_artifacts.Schema)
            step = LocalDagRunner().run(tfx.dsl.Pipeline("p", "", components=[source], enable_cache=True)).steps[0]
            print(step.state, *step.notes)

        for text in ("one", None, "three"):
            if text:
                tf.io.write_file("ram://bucket/file", text)
            run("ram://bucket/file")
        run("bq://table"), run("bq://table")
    """).out.splitlines()
    assert printed[:3] == ["executed", "reused", "executed"]
    assert printed[4].startswith("executed it is a source (bq://table cannot be checked")


def test_a_large_file_is_read_once_and_an_edit_that_keeps_size_and_mtime_is_caught(tmp_path, monkeypatch):
    path, store, reads, read = tmp_path / "large", Store.open(":memory:"), [], data.file_digest
    monkeypatch.setattr(data, "file_digest", lambda name: reads.append(name) or read(name))
    monkeypatch.setattr(data, "_SETTLED_NS", 10**7)
    digests = []
    for filler in (b"a", b"b"):
        path.write_bytes(filler * 5 * 2**20)
        os.utime(path, (0, 0))
        time.sleep(0.02)
        digests += [data.content_digest(str(path), store) for _ in range(3)]
    assert (len(reads), len(set(digests))) == (2, 2)


def test_a_new_store_on_an_old_root_mixes_no_files(toy):
    first = output_of(toy.run("--store", "a.sqlite", pipeline=PLAIN).steps["Train"])
    second = output_of(toy.run("--store", "b.sqlite", pipeline=PLAIN).steps["Train"])
    assert len(list(first.glob("by-*"))) == len(list(second.glob("by-*"))) == 1
