"""A trial runs only what its score needs, and the right trial wins."""

import ast
import json

import pytest
import yaml

from kubeflow_adapter.code_digest import habits
from kubeflow_adapter.code_digest.habits import Habit
from kubeflow_adapter.sweep.scaffold.guesses import is_higher_better
from tests.support import plain
from tests.support.plain import PLAIN
from tests.support.shop import Shop
from tests.support.workspace import choices

PARTS = """
@component
def fit(x: int, model: Output[Model], metrics: Output[Metrics], offset: int = 0):
    open(model.path, "w").write(str(x))
    metrics.log_metric("score", 100 + x + offset)

@component
def judge(model: Input[Model], metrics: Output[Metrics]):
    found = {"score": -int(open(model.path).read())}
    for name, value in found.items():
        metrics.log_metric(name, value)

@component
def unnamed(x: int, metrics: Output[Metrics]):
    metrics.log_metric("sco" + "re".lower(), x)

@component
def after(model: Input[Model]):
    pass

@dsl.pipeline
def p(x: int = 0):
"""


def pipeline(workspace, *lines, metric="score"):
    workspace.experiment(choices("x", 1, 2), metric=metric)
    return plain.write(workspace, PARTS + "".join(f"    {line}\n" for line in lines))


def scores(workspace, metric="score"):
    return {t["parameters"]["x"]: t["metrics"][metric] for t in workspace.sweep(pipeline=PLAIN).json["trials"]}


def waiting(workspace, *options):
    return set(workspace.sweep("--dry-run", *options, pipeline=PLAIN).json["on_promote"])


def test_of_a_chain_the_last_counts_and_a_step_that_the_search_does_not_reach_waits(light):
    lines = ("model = fit(x=x).outputs['model']", "judge(model=model)", "judge(model=fit(x=7).outputs['model'])")
    pipeline(light, *lines, "after(model=model)")
    assert waiting(light) == {"fit-2", "judge-2", "after"}
    assert waiting(light, "--until", "after") == waiting(light, "--allow", "after") == {"fit-2", "judge-2"}
    assert scores(light) == {1: -1, 2: -2}


def test_steps_side_by_side_are_refused_with_the_names_to_choose_from(light):
    pipeline(light, "fit(x=x)", "fit(x=x, offset=10)")
    assert "fit.score, fit-2.score" in light.refusal("sweep", PLAIN, "experiment.yaml")
    light.experiment(choices("x", 1, 2), metric="fit-2.score")
    assert (waiting(light), scores(light, "fit-2.score")) == ({"fit"}, {1: 111, 2: 112})


def test_branches_may_each_give_the_score_unless_a_trial_takes_two(light):
    pipeline(light, "with dsl.If(x == 1): fit(x=x)", "with dsl.If(x > 1): fit(x=x, offset=10)")
    assert scores(light) == {1: 101, 2: 112}
    light.edit(PLAIN, "x == 1", "x > 0")
    assert "fit-2.score" in light.cli("sweep", PLAIN, "experiment.yaml", "--restart", status=2).err


def test_a_name_that_no_source_has_is_asked_for_unless_only_one_step_can_give_it(light):
    assert waiting(pipeline(light, "unnamed(x=x)")) == set()
    pipeline(light, "unnamed(x=x).after(unnamed(x=x))")
    assert "unnamed-2.score, unnamed.score" in light.refusal("sweep", PLAIN, "experiment.yaml")


def test_a_step_that_only_repeats_the_score_waits(light):
    pipeline(light, "fitted = fit(x=x)", "after(model=fitted.outputs['model'], scores=fitted.outputs['metrics'])")
    repeats = "scores: Input[Metrics], own: Output[Metrics]):\n    own.log_metric('score', scores.metadata['score'])"
    light.edit(PLAIN, "def after(model: Input[Model]):", f"def after(model: Input[Model], {repeats}")
    assert waiting(light) == {"after"}


def test_in_a_loop_a_metric_is_the_mean_over_the_items(light):
    pipeline(light, "with dsl.ParallelFor([0, 1, 8]) as item: fit(x=x, offset=item)")
    assert scores(light) == {1: 104, 2: 105}


def test_an_isolated_run_runs_every_unmarked_step_and_changes_nothing_until_it_is_promoted(light):
    shop = Shop(light)
    shop.run(1, "--isolated", "--run-id", "tried")
    assert (light.calls()["update"], shop.served()) == (1, None)
    light.cli("promote", PLAIN, "--trial", "tried")
    assert (light.calls()["update"], shop.served()) == (2, "model-1 of a")


def test_a_mark_follows_its_call_when_a_line_is_added_above_it(light):
    shop = Shop(light)
    shop.run(1, "--deploy", "update")
    light.edit(PLAIN, "# ABOVE", "update(model=train(x=1).outputs['model'], serving='staging', tag='')")
    steps = shop.run(2, "--isolated", "--json").steps
    assert (steps["update"]["state"], steps["update-2"]["state"]) == ("executed", "skipped")


def test_trials_of_earlier_code_are_ranked_apart(light):
    shop = Shop(light)
    light.edit(PLAIN, '"score", x', '"score", x + 100')
    old = shop.sweep(1, 2)
    light.edit(PLAIN, "x + 100", "x")
    new = shop.sweep(1, 2, 3, 4, options=["--continue"])
    assert light.cli("trials", "tuning", "--json").json["best"] == new[4]
    error = light.refusal("promote", PLAIN, "tuning")
    assert old[2] in error and new[4] in error and "--trial" in error
    light.cli("gc", "--keep-best", "1", "--yes")
    assert {trial.name for trial in light.lineage.experiments()[0].trials if not trial.gone} == {old[2], new[4]}


PUBLISHING = [
    "mlflow.sklearn.log_model(m, 'model', registered_model_name=name)",
    "client.set_registered_model_alias('m', 'champion', 3)",
    "aiplatform.Model.upload(display_name='m')",
    "from google.cloud import aiplatform\nendpoint.deploy(model)",
    "ModelRegistry(url).register_model('m', uri)",
    "from kserve import KServeClient\nKServeClient().replace(name, service)",
    "api.patch_namespaced_custom_object(group, version)",
    "boto3.client('s3').upload_file(path, bucket, key)",
    "bucket.blob(name).upload_from_filename(path)",
    "minio.fput_object(bucket, key, path)",
    "frame.to_csv(f's3://{bucket}/scores.csv')",
    "subprocess.run(['gsutil', '-m', 'cp', '-r', path, 'gs://models/live'])",
    "os.system(f'aws s3 cp {path} s3://models/live')",
    "subprocess.run(['kubectl', '-n', 'prod', 'apply', '-f', file])",
]
HARMLESS = [
    "mlflow.log_metric('a', 1); mlflow.log_artifact(path); mlflow.sklearn.log_model(m, 'model')",
    "mlflow.sklearn.log_model(m, 'model', registered_model_name=None)",
    "from google.cloud import aiplatform\naiplatform.log_metrics(scores)",
    "boto3.client('s3').download_file(bucket, key, path)",
    "pandas.read_csv('s3://data/rows.csv').to_csv(rows.path)",
    "os.system('gsutil -m cp -r gs://data/rows .')",
    "subprocess.run(['aws', 's3', 'cp', 's3://data/rows.csv', path])",
    "subprocess.run(['git', 'clone', url])",
]


@pytest.mark.parametrize("source", PUBLISHING + HARMLESS)
def test_known_clients_are_told_from_tracking_and_downloads(source):
    assert (Habit.PUBLISHES in habits.of_python(ast.unparse(ast.parse(source)))) == (source in PUBLISHING)


def test_a_needed_step_that_publishes_is_refused_also_through_a_helper(light):
    light.write("helpers.py", "def save(m):\n    upload(m)\ndef upload(m):\n    m.upload_file('x')\ndef other(): pass")
    pipeline(light, "fit(x=x)").edit(
        PLAIN, '    open(model.path, "w")', '    from helpers import other\n    open(model.path, "w")'
    )
    assert waiting(light) == set()
    light.edit(PLAIN, "import other", "import save")
    for command in (["sweep", PLAIN, "experiment.yaml"], ["run", PLAIN, "--isolated"]):
        assert "--allow fit" in light.refusal(*command)
    assert waiting(light, "--allow", "fit") == set()


THROUGH_A_SERVICE = """
@component
def fit(x: int, url: str) -> str:
    from urllib import request
    request.urlopen(request.Request(url := url.format(x), str(x).encode(), method="PUT"))
    return url

@component
def judge(url: str) -> float:
    from urllib import request
    return float(request.urlopen(url).read())

@dsl.pipeline
def p(url: str, x: int = 0):
    judge(url=fit(x=x, url=url).output)
"""


def test_a_path_in_a_service_that_all_trials_share_is_refused_and_one_for_each_trial_is_not(light, service):
    plain.write(light, THROUGH_A_SERVICE).experiment(choices("x", 1, 2), metric="judge.Output")
    options = ("sweep", PLAIN, "experiment.yaml", "--allow", "fit", "--json", "--param")
    error = light.cli(*options, f"url={service.url}model", status=2).err.splitlines()[-1]
    assert "judge reads what fit wrote" in error
    assert "was refused" in light.refusal("promote", PLAIN, "tuning")
    trials = light.cli(*options, f"url={service.url}{{}}", "--restart").json["trials"]
    assert [trial["metrics"]["judge.Output"] - trial["parameters"]["x"] for trial in trials] == [0, 0]


def test_so_is_one_that_is_read_at_another_url_or_by_the_step_that_wrote_it(light, service):
    plain.write(light, THROUGH_A_SERVICE).experiment(choices("x", 1, 2), metric="judge.Output")
    options = ("sweep", PLAIN, "experiment.yaml", "--restart", "--param", f"url={service.url}model")
    light.edit(PLAIN, "urlopen(url).read()", "urlopen(url + '/download').read()")
    assert "judge may read what fit wrote" in light.cli(*options, status=2).err
    light.edit(PLAIN, "    return url\n", "    return request.urlopen(url).read() and url\n")
    assert "fit reads what it wrote" in light.cli(*options, status=2).err


LAST_LINES = [
    "requests.post(URL, data=b'pipeline')",
    "socket.create_connection(('127.0.0.1', PORT)).sendall(b'PUT / HTTP/1.0\\r\\n\\r\\n')",
    "subprocess.run([sys.executable, '-c', f'import urllib.request as r; r.urlopen({URL!r}, b\"p\")'])",
    "grpc.insecure_channel(f'127.0.0.1:{PORT}').unary_unary('/submit')(b'', timeout=1)",
    "__import__('boto3').client('s3', 'r', endpoint_url=URL, aws_access_key_id='a', aws_secret_access_key='b')"
    ".upload_file('downloaded', 'bucket', 'key'); requests.post(URL)",
]


@pytest.mark.parametrize("line", LAST_LINES, ids=["http", "socket", "program", "grpc", "thread"])
def test_loading_submits_nothing_whichever_client_the_last_lines_call(light, service, line):
    pipeline(light, "fit(x=x)")
    with open(light / PLAIN, "a") as file:
        file.write(f"import grpc, requests, socket, subprocess, sys\nURL, PORT = {service.url!r}, {service.port}\n")
        file.write(f"open('downloaded', 'wb').write(requests.get(URL).content)\n{line}\nopen('went on', 'w')\n")
    light.cli("init", "first", "--from", PLAIN)
    assert (service.received, (light / "downloaded").read_text(), (light / "went on").exists()) == ([], "1", False)


ERRORS = "wmape sMAPE val_rmsle test-MASE logloss brier_score WER err nll"
SCORES = "accuracy f1 roc_auc r2 score neg_mean_squared_error mAP ndcg@10"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        *(([name], False) for name in ERRORS.split()),
        *(([name], True) for name in SCORES.split()),
        (["score", "value", "mean_absolute_error"], False),
        (["Output", "f1_score"], True),
        (["zeta"], None),
    ],
)
def test_errors_are_minimised_whatever_they_are_called(names, expected):
    assert is_higher_better(names) is expected


def test_init_goes_by_how_a_metric_is_computed_and_asks_where_it_cannot_tell(light):
    pipeline(light, "fit(x=x, offset=3)").edit(PLAIN, "100 + x + offset", "float(mean_squared_error(x))")
    light.cli("init", "first", "--from", PLAIN)
    assert yaml.safe_load((light / "first/experiment.yaml").read_text())["spec"]["objective"]["type"] == "minimize"
    light.edit(PLAIN, '"score", float(mean_squared_error(x))', '"zeta", x')
    said = light.cli("init", "second", "--from", PLAIN).out
    assert "low or high" in said and "Next:" not in said
    assert "minimize" in light.refusal("sweep", PLAIN, "second/experiment.yaml")


def test_a_disk_error_of_one_trials_own_does_not_block_the_sweep(light):
    pipeline(light, "fit(x=x)").edit(
        PLAIN,
        '    open(model.path, "w")',
        "    if x == 1: raise OSError(30, 'Read-only file system')\n    open(model.path, \"w\")",
    )
    light.experiment(choices("x", 1, 2, 3), parallelTrialCount=1, maxFailedTrialCount=3)
    states = {t["parameters"]["x"]: t["state"] for t in json.loads(light.sweep(pipeline=PLAIN).out)["trials"]}
    assert states == {1: "failed", 2: "succeeded", 3: "succeeded"}
