"""`Dialect`: the facts in which TFX and plain KFP differ. Each front end states its own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """How one system's pipelines behave, and what its users call things.

    Attributes:
        stops_at_first_failure: If not, a run goes on with the steps that do not need the one that failed.
        numbers_calls: Whether a node is named by its component and its place among the calls, as `train-2` is, and a
            loop's step by its item, as `train.0` is.
        imports_code: Whether a step's code has to be imported before its digest and its metrics are known.
        has_typed_steps: Whether types tell what is a model and what deploys one. If not, a deploy step may take a
            threshold or an encoder of any type, and a step that makes files may well give an endpoint.
        hands_on_paths: Whether a step often returns the path of a file outside the root.
        runs_on_kfp: Whether its steps are KFP tasks with images of their own, so that a trial's Job only steers.
        variable: What it calls an input of the whole pipeline. `variables` heads a list of them.
        cache_setting: How a pipeline turns its cache on or off, with {} for the value.
        lacks_metric: Why no step gives a {metric}, if others are {known}, and the fix.
        lacks_metrics: The same, if no step measures anything.
        metrics_hint: For a first Experiment, a comment on the metrics that are {known}.
    """

    stops_at_first_failure: bool
    numbers_calls: bool
    imports_code: bool
    has_typed_steps: bool
    hands_on_paths: bool
    runs_on_kfp: bool
    variable: str
    variables: str
    cache_setting: str
    lacks_metric: tuple[str, str]
    lacks_metrics: tuple[str, str]
    metrics_hint: str
