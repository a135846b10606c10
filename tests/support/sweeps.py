"""Experiments of many trials, written straight into a store, for the tests and the benchmark of the report."""

import contextlib
import math
import random

from kubeflow_adapter import Identity, Lineage, record_step, report_metrics
from kubeflow_adapter.experiment.objective import Assignment, Objective
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline import env
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.trials import ensure_groups
from kubeflow_adapter.sweep import endings


class Recorder:
    """Trials of plain Python, which take no time."""

    def __init__(self, folder, metric="score", store=":memory:", **objective):
        self.folder, self.metric, self.store = folder, metric, Store.open(store)
        self._objective = Objective(metric, **objective)
        ensure_groups(self.store, *self._orders(None, {}))

    def _orders(self, name, parameters):
        values = {key: str(value) for key, value in parameters.items()}
        assignment = Assignment("1", "", self._objective, values, {"kind": "None"})
        return Identity(pod_name=name, trial_name=name, experiment_name="e"), assignment

    def trial(self, name, parameters, *values, error=None, state=None, step="train", others=()):
        identity, assignment = self._orders(name, parameters)
        recorded = record_step(step, inputs={step: f"/{step}"}, outputs={"model": f"/models/{name}"}, store=self.store)
        with env.applied(identity.environment() | assignment.environment()), contextlib.suppress(ValueError), recorded:
            for value in values:
                report_metrics({self.metric: value, **dict(others)})
            if error:
                raise ValueError(error)
        if state:
            context = trials.find_trial(self.store, name)
            endings.end_trial(self.store, context, state, trials.steps_of(self.store, context))

    def report(self):
        Lineage(self.store).report("e", self.folder / "report.html")
        return self.folder / "report.html"


def mixed(folder, count, epochs=30):
    """The rate matters most, then the optimizer, and the seed not at all. The highest rates diverge."""
    recorder, draw = Recorder(folder, constraints={"size_mb": [None, 5]}), random.Random(0)
    for number in range(count):
        rate, units, optimizer = 10 ** draw.uniform(-6, 0), draw.choice([16, 64, 256]), draw.choice(["adam", "sgd"])
        given = {"Trainer.custom_config.optimizer_settings.rate": rate, "units": units, "optimizer": optimizer}
        top = 0.9 - (math.log10(rate) + 3) ** 2 / 20 + (optimizer == "adam") / 30 + units / 20_000
        curve = [top - 0.3 / epoch for epoch in range(1, epochs + 1)]
        ending = {"others": {"size_mb": units / 32 + draw.random()}}
        if rate > 0.2:
            curve, ending = [], {"error": "the loss is NaN"}
        elif number == count - 1 or (top < 0.6 and number % 2):
            curve, ending = curve[:5], ending | {"state": "running" if number == count - 1 else "early_stopped"}
        recorder.trial(f"e-{number}", given | {"seed": draw.random()}, *curve, **ending)
    return recorder
