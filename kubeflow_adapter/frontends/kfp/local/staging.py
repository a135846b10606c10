"""Bring a task's inputs to this machine, and take its outputs to where they belong."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from kubeflow_adapter.cache.watching import events, fingerprints
from kubeflow_adapter.errors import AdapterError, Harmful
from kubeflow_adapter.files import file_system_for, is_closed, local_among, matching, output_at
from kubeflow_adapter.frontends.kfp.local.exchange import Exchange
from kubeflow_adapter.frontends.kfp.task import TaskCall, TaskResult


def outcome_of(exchange: Exchange) -> TaskResult:
    """KFP uploads an output to wherever the task has pointed it. Production may read there, so a trial must not."""
    call, result = exchange.call, exchange.outcome()
    with events.paused():
        elsewhere = exchange.written_elsewhere(result)
    for uri, path in elsewhere.items():
        if call.watch and call.watch.privacy.policy.is_private:
            step = call.watch.privacy.node
            cause = f"{step} would write its output to {uri}, where a trial must not"
            refusal = Harmful(cause, fix=f"Leave the output's uri as it is given, or add --allow {step}.")
            events.tell(events.Kind.REFUSED, str(refusal))
            raise refusal
        with events.paused():
            file_system_for(uri).write_over(path, uri)
    return result


@contextlib.contextmanager
def staged(call: TaskCall) -> Iterator[dict[str, str]]:
    """The folder of each input and output, with its path on this machine."""
    inputs = {Exchange.home_of(artifact.uri, call.root) for some in call.given.artifacts.values() for artifact in some}
    outputs = [Exchange.folder_for(call, name) for name in call.task.outputs("artifacts")]
    with contextlib.ExitStack() as stack:
        stack.enter_context(_left_as_they_are([uri for uri in inputs if uri.startswith(call.root + "/")]))
        # As another task has named it, this one may have its own way there, or only pass the name on.
        for uri in (closed := {uri for uri in inputs if not uri.startswith(call.root + "/") and is_closed(uri)}):
            print(f"{uri} cannot be read with this machine's credentials, so nothing is at its path", flush=True)
        places = {uri: stack.enter_context(file_system_for(uri).local_copy(uri)) for uri in sorted(inputs - closed)}
        for folder in outputs:
            file_system_for(folder).make_shared(os.path.dirname(folder))
            places[folder] = stack.enter_context(output_at(folder))
            os.makedirs(places[folder])
        yield places


@contextlib.contextmanager
def _left_as_they_are(inputs: Sequence[str]) -> Iterator[None]:
    """A pod has its own copy of each input. Here it is the stored result itself, which other trials share."""
    shared = (file for uri in local_among(inputs) for file in matching(uri))
    before = {file: fingerprints.version(file) for file in shared}
    try:
        yield
    finally:
        edited = [file for file, was in before.items() if fingerprints.version(file) != was]
        for file in filter(os.path.exists, edited):
            os.rename(file, f"{file}.edited")  # Its step is computed again, since a file of its output is missing.
    if edited:
        raise AdapterError(
            f"Its input {edited[0]} was changed while it ran. Have each task change only a copy of its inputs."
        )
