"""`idle.py` in plain KFP."""

from kfp import dsl

component = dsl.component(base_image="python:3.12-slim")


@component
def load(rows: dsl.Output[dsl.Dataset]):
    with open(rows.path, "w") as file:
        file.write("3")


@component
def prepare(rows: dsl.Input[dsl.Dataset], prepared: dsl.Output[dsl.Dataset]):
    with open(rows.path) as source, open(prepared.path, "w") as file:
        file.write(source.read())


@component
def train(rows: dsl.Input[dsl.Dataset], rate: float, model: dsl.Output[dsl.Model], metrics: dsl.Output[dsl.Metrics]):
    with open(rows.path) as source, open(model.path, "w") as file:
        score = float(source.read()) * rate
        file.write(repr(score))
    metrics.log_metric("score", score)


@dsl.pipeline
def idle(rate: float = 0.5):
    train(rows=prepare(rows=load().output).output, rate=rate)
