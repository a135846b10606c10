"""What a trial and a reused task cost in real pods, against pods that do nothing. It needs TEST_KUBECONFIG."""

import contextlib
import datetime
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.measure import ratios, require_same, spread
from tests.end_to_end.pods import project
from tests.end_to_end.pods.kfp import Backend, steps_of
from tests.end_to_end.pods.kubectl import Kubectl
from tests.end_to_end.pods.site import Site
from tests.support.workspace import Workspace, choices
from tests.support.zygote import Zygote

_IDLE_PIPELINE = """
from kfp import compiler, dsl

@dsl.component(base_image={image!r}, install_kfp_package=False)
def idle():
    pass

@dsl.pipeline
def chain():
    task = idle().set_caching_options(False)
    for _ in range(3):
        task = idle().set_caching_options(False).after(task)

compiler.Compiler().compile(chain, "idle.yaml")
"""


def trial(folder: Path, repeats: int) -> Iterator[str]:
    """One more trial of the tiny pipeline under Katib. It reuses two steps, and computes a third."""
    return _trial(folder, repeats, project.TINY, "learning_rate", "loss")


def plain_trial(folder: Path, repeats: int) -> Iterator[str]:
    """The same for a plain KFP pipeline in one pod. It reuses one step, and computes an idle one."""
    return _trial(folder, repeats, project.PACED, "rate", "score")


def _trial(folder: Path, repeats: int, pipeline: str, parameter: str, metric: str) -> Iterator[str]:
    rates = choices(parameter, *(number / 100 for number in range(1, repeats + 3)))
    with _site(folder) as site:
        site.experiment(rates, metric=metric)
        document = yaml.safe_load(site.manifest("--retain", pipeline=pipeline))
        ours = _seconds_between_trials(site, document)
        require_same([trial.computed for trial in site.stored().trials][1:], [1] * (repeats + 1))
        site.kube("delete", "experiments.kubeflow.org", site.name, "--cascade=foreground")
        # The same Experiment, with a trial that only pushes a number to Katib.
        (container,) = document["spec"]["trialTemplate"]["trialSpec"]["spec"]["template"]["spec"]["containers"]
        container["command"] = ["python3", "-c", f"import kubeflow_adapter as k; k.report_metrics({{'{metric}': 1}})"]
        idle = _seconds_between_trials(site, document)
    yield f"ours {spread(ours, ' s')}, a trial that only reports {spread(idle, ' s')}; {ratios(ours, idle)}"


def reused_task(folder: Path, repeats: int) -> Iterator[str]:
    """Each of four reused tasks in a row on KFP, against Python components that do nothing."""
    ours, idle = [], []
    with _site(folder) as site, site.kube.forwarding("ml-pipeline", 8888) as address:
        kfp = Backend(site.kube, f"http://{address}")
        compiled = site.folder.cli("compile", project.TINY, *site.options(project.TINY)).out
        site.folder.write("idle.py", _IDLE_PIPELINE.format(image=site.image))
        site.folder.python("import idle")
        kfp.run(compiled)
        for _ in range(repeats):
            ours.append(_containers_of(site, run_id := kfp.run(compiled)))
            require_same([step.state for step in steps_of(site.store, run_id)], ["reused"] * 4)
            idle.append(_containers_of(site, kfp.run((site.folder / "idle.yaml").read_text())))
    for what, index in (("from one task's start to the next", 0), ("inside the task's container", 1)):
        own, other = ([run[index] for run in side] for side in (ours, idle))
        yield f"{what}: ours {spread(own, ' s')}, idle {spread(other, ' s')}; {ratios(own, other)}"


@contextlib.contextmanager
def _site(folder: Path) -> Iterator[Site]:
    """In the namespace of Katib and KFP, since single-user KFP runs its tasks there."""
    kube = Kubectl(os.environ["TEST_KUBECONFIG"], "kubeflow")
    with contextlib.closing(Zygote(folder)) as zygote:
        site = Site(kube, os.environ["TEST_IMAGE"], Workspace(project.write(folder / "project"), zygote))
        try:
            with site.set_up():
                yield site
        finally:
            site.remove()


def _seconds_between_trials(site: Site, experiment: Any) -> list[float]:
    """Without the first trial, which computes the shared steps."""
    site.kube.create(experiment)
    site.wait_for_experiment()
    starts = [_seconds(pod["metadata"]["creationTimestamp"]) for pod in site.trial_pods()[1:]]
    return [later - earlier for earlier, later in itertools.pairwise(starts)]


def _containers_of(site: Site, run_id: str) -> tuple[float, float]:
    """The mean time between the starts of a run's tasks, and the mean time that one ran."""
    pods = site.kube.items("pods", f"--selector=pipeline/runid={run_id}")
    statuses = (s for pod in pods if "-impl-" in pod["metadata"]["name"] for s in pod["status"]["containerStatuses"])
    ended = [status["state"]["terminated"] for status in statuses if status["name"] == "main"]
    starts, ends = ([_seconds(state[field]) for state in ended] for field in ("startedAt", "finishedAt"))
    return (max(starts) - min(starts)) / (len(starts) - 1), (sum(ends) - sum(starts)) / len(starts)


def _seconds(timestamp: str) -> float:
    return datetime.datetime.strptime(timestamp, "%Y-%m-%dT%H:%M:%S%z").timestamp()
