"""What an auditor asks of a model: its parameters, commit, data and libraries, and how to make it again."""

import dataclasses
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from kubeflow_adapter.results import BestOf, Origin, Rollback, Step, Trace
from kubeflow_adapter.store import Execution, names
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.runs import RunRecord

_LIBRARY = "library "
_HAS_SPANS = re.compile(r"\{(SPAN|YYYY)")


def added_to(trace: Trace, store: Store) -> Trace:
    """The origin is that of the step that computed the model, which may be older than the run that pushed it."""
    steps = [step for step in trace.steps if step.computed_by and step.node != names.REINSTATED]
    if not steps:
        return trace
    executions = store.executions(step.computed_by.execution_id for step in steps if step.computed_by)
    computed = [executions[step.computed_by.execution_id] for step in steps if step.computed_by]
    position = max((i for i, step in enumerate(steps) if makes_model(step)), default=len(steps) - 1)
    maker = computed[position].record
    made_in = RunRecord.of(store, maker.pipeline, maker.run_id)
    last_run_id = trace.steps[-1].run_id or ""
    last = made_in if last_run_id == maker.run_id else RunRecord.of(store, maker.pipeline, last_run_id)
    tuned_by = next(filter(None, (run.setup.get("tuned_by") for run in (last, made_in) if run and run.setup)), None)
    return dataclasses.replace(
        trace,
        origin=_origin(store, made_in, steps, computed, position) if maker.run_id else None,
        best_of=BestOf(**tuned_by) if tuned_by else None,
        rollback=Rollback(last_run_id, last.restores, last.user, last.started) if last and last.restores else None,
    )


def makes_model(step: Step) -> bool:
    return step.node != names.REINSTATED and any(artifact.type == names.MODEL for artifact in step.made())


def _origin(
    store: Store, run: RunRecord | None, steps: Sequence[Step], computed: Sequence[Execution], maker_at: int
) -> Origin:
    maker = computed[maker_at].record
    parts = [execution.key_parts for execution in computed]
    data: dict[str, str] = {}
    libraries: dict[str, str] = {}
    for position in [*range(len(steps)), maker_at]:  # If the steps' versions differ, those that made the model count.
        seen, own = computed[position].dependencies, parts[position]
        data |= {**own.get("data", {}), **seen.files_read()}
        code = {**own.get("code", {}), **seen.code}
        libraries |= own.get("tfx", {})
        libraries |= {label.removeprefix(_LIBRARY): was for label, was in code.items() if label.startswith(_LIBRARY)}
    other_runs = [step.node for step in steps[:maker_at] if step.run_id != steps[maker_at].run_id]
    caveats = [
        f"a Resolver took {node}'s output from another run, and may now take a newer one" for node in other_runs[:1]
    ]
    caveats += ["it takes the newest version of the span"] if "{VERSION" in str(parts) else []
    commit, _, state = maker.commit.partition("-")
    step_parameters = {
        step.node: own["parameters"] for step, own in zip(steps, parts, strict=True) if own.get("parameters")
    }
    return Origin(
        run_id=maker.run_id,
        parameters=run.parameters if run else {},
        arguments=run.arguments if run else {},
        step_parameters=step_parameters,
        commit=commit or None,
        dirty={"": False, "dirty": True}.get(state) if commit else None,
        data=data,
        libraries=libraries,
        command=_command(store, run, dict(_spans(store, steps, step_parameters))) if run else None,
        caveats=caveats,
        folder=run.working_folder if run else None,
    )


def _command(store: Store, run: RunRecord, spans: Mapping[str, str]) -> str | None:
    """None if no file names the pipeline, as in a notebook."""
    if not (run.setup and run.setup["pipeline"]):
        return None
    aliases = [(name, path) for name, paths in run.setup["bind"].items() for path in paths]
    options = {"--arg": run.arguments.items(), "--bind": aliases, "--param": {**spans, **run.parameters}.items()}
    words = ["kubeflow-adapter", "run", run.setup["pipeline"], "--isolated", "--no-cache"]
    words += [word for flag, pairs in options.items() for name, value in pairs for word in (flag, f"{name}={value}")]
    words += ["--store", repr(store.location), "--root", run.setup["root"]]
    # Their values were never stored, so the shell supplies them.
    return shlex.join(words) + "".join(f' --env {name}="${name}"' for name in run.env_digests)


def _spans(
    store: Store, steps: Sequence[Step], parameters: Mapping[str, Mapping[str, str]]
) -> Iterator[tuple[str, str]]:
    """An ExampleGen that took the latest span must take that one again, though newer ones have come."""
    for step in steps:
        own = parameters.get(step.node, {})
        if _HAS_SPANS.search(str(own)) and not any(name.startswith("range_config.static_range") for name in own):
            for artifact in store.artifacts(made.id for made in step.made()).values():
                for end in ("start", "end") if artifact.span is not None else ():
                    yield f"{step.node}.range_config.static_range.{end}_span_number", str(artifact.span)
