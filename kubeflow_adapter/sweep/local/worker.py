"""The process that runs a local sweep's trials, one after another.

Loading a pipeline costs more than all else in a quick trial. So a worker keeps it loaded, for as long as the next
trial would find nothing other than a load of its own would give it. Each step is still a fork of the state that
loading left. In any doubt the worker ends, and the sweep starts another.
"""

import contextlib
import itertools
import os
import signal
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import psutil

from kubeflow_adapter import redaction
from kubeflow_adapter.cache.watching import callers
from kubeflow_adapter.errors import StoreUnavailable
from kubeflow_adapter.files import is_out_of_order
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.pipeline.user_code import describe
from kubeflow_adapter.processes import forking, program
from kubeflow_adapter.processes.forking import Parent
from kubeflow_adapter.processes.forkserver import ForkServer
from kubeflow_adapter.processes.signals import StepDied, Terminated
from kubeflow_adapter.results import Step
from kubeflow_adapter.runtime.run import Observer, Run
from kubeflow_adapter.runtime.schedule import run_plan
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.sweep import endings, trial
from kubeflow_adapter.sweep.local.children import Imported, Inspection
from kubeflow_adapter.sweep.starter import Activity, TrialExited

_MOST_TRIALS = 100  # Whatever a library keeps of each, memory stays flat.


@dataclass(frozen=True)
class Order:
    """One trial to run."""

    variables: Mapping[str, str]  # Its identity and its assignment.
    log: str


@dataclass(frozen=True)
class Idle:
    """The trial has ended, and the worker waits for another `Order`."""


@dataclass(frozen=True)
class Declined:
    """The trial needs a load of its own, and has not begun."""


def work(parent: Parent, setup: Setup, inspection: Inspection, own: Mapping[str, str], order: Order) -> None:
    """Sends each trial's events, and what it imports. Its last message is `TrialExited` or `Declined`.

    Args:
        own: The variables that all of its trials have.
    """
    line, newest = parent.line, forking.newest_module()
    os.environ.update({**own, **order.variables})
    relay = _Relay(line.send, order.log)
    try:
        with contextlib.ExitStack() as stack:
            clean = None if inspection.is_safe_to_fork else stack.enter_context(contextlib.closing(ForkServer.forked()))
            with _reads_by_user(order.variables) as read:
                host = stack.enter_context(trial.hosting(setup, inspection.files, clean))
            relay.imported, ours = host.executor.imported, _our_group()
            last = _run_trials(host, relay, line, ours, _MOST_TRIALS if inspection.is_steady and not read else 1)
    except Terminated as error:
        last = TrialExited(str(error), may_recover=True, log=relay.log)
    except StepDied as error:
        last = TrialExited(str(error), may_recover=error.status == -signal.SIGKILL, log=relay.log)
    except Exception as error:
        cause, is_store_away = redaction.scrubbed(describe(error), setup.env), isinstance(error, StoreUnavailable)
        last = TrialExited(cause, log=relay.log, was_cut_off=is_store_away or is_out_of_order(str(setup.root), cause))
    with contextlib.suppress(OSError):  # The sweep may have been stopped.
        line.send(Imported(forking.frameworks_imported_since(newest), {}))
        line.send(last)


def _run_trials(host: trial.Host, relay: "_Relay", line: Connection, ours: set[int], most: int) -> object:
    for number in range(1, most + 1):
        with host.opened(relay) as (run, left_out):
            result = run_plan(run, left_out)
        endings.conclude(run, result)
        # As in a pod, nothing that a trial has started outlives it. It ends with this process.
        if number == most or not host.can_go_on or _took_from_loading(run) or _our_group() - ours:
            break
        line.send(Idle())
        if (order := _next_order(line)) is None:
            break
        os.environ.update(order.variables)
        relay.write_to(order.log)
        if not host.takes_next():
            return Declined()
    return TrialExited()


def _next_order(line: Connection) -> Order | None:
    with contextlib.suppress(EOFError, OSError):
        return line.recv()
    return None


def _took_from_loading(run: Run) -> bool:
    """What a step takes from a module beyond its key may differ at each load, as an unseeded generator does."""
    return any(
        attempt.dependencies.names or attempt.dependencies.functions for attempt in filter(None, run.attempts.values())
    )


def _our_group() -> set[int]:
    found = set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            found |= {pid} if os.getpgid(pid) == os.getpgrp() else set()
    return found


@contextlib.contextmanager
def _reads_by_user(names: Collection[str]) -> Iterator[set[str]]:
    """Those of these variables that are read within the block while any of the user's code is running."""
    plain: Any = type(os.environ)
    read: set[str] = set()

    class Noting(plain):
        def __getitem__(self, name: Any) -> Any:
            within = itertools.takewhile(lambda frame: frame.f_code is not work.__code__, callers.frames())
            if os.fsdecode(name) in names and any(map(callers.is_users, within)):
                read.add(os.fsdecode(name))
            return plain.__getitem__(self, name)

    os.environ.__class__ = os.environb.__class__ = Noting
    try:
        yield read
    finally:
        os.environ.__class__ = os.environb.__class__ = plain


class _Relay(Observer):
    """Tells the sweep what the trial is doing."""

    def __init__(self, send: Callable[[object], None], log: str) -> None:
        self._send, self.log = send, log
        self.imported: list[str] = []  # Its steps add to this.

    def write_to(self, log: str) -> None:
        program.flush()
        with open(log, "ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        self.log = log

    def began(self, run_id: str, root: str, store: Location) -> str:
        return self.log

    def computing(self, node: str, reason: str) -> None:
        self._send(Activity(node, "computing"))

    def waiting(self, node: str, holder: str) -> None:
        self._send(Activity(node, f"waiting for {holder}"))

    def finished(self, step: Step) -> None:
        self._send(step)
        if self.imported:
            self._send(Imported(list(self.imported), {}))
            self.imported.clear()
