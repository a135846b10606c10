"""Lay out a whole sweep: a row for each node, and a box for each time that it was computed."""

import graphlib
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kubeflow_adapter.results import EARLY_STOPPED, FAILED, REUSED, Step


@dataclass(frozen=True)
class Box:
    id: int  # The execution that computed it, or failed to.
    row: int
    left: float  # Both in percent of the graph's width.
    width: float
    trials: Sequence[int]
    author: int | None  # The trial that computed it. None if a run or another experiment did.
    unfinished: str  # Why it has no result: "running", "failed" or "stopped". It is empty if it has one.
    is_promotion: bool


@dataclass(frozen=True)
class Graph:
    rows: Mapping[str, Sequence[Box]]
    edges: Sequence[tuple[Box, Box]]

    def tally(self) -> dict[str, int]:
        """How many boxes there are of each kind. The header counts these, so that the two cannot disagree."""
        counts = Counter(
            "from other runs" if box.author is None else "by promote" if box.is_promotion else box.unfinished
            for boxes in self.rows.values()
            for box in boxes
        )
        kinds = ("running", "failed", "stopped", "by promote", "from other runs")
        return {"computed": counts[""]} | {kind: counts[kind] for kind in kinds if counts[kind]}


def box_id(step: Step) -> int:
    return step.computed_by.execution_id if step.computed_by else step.execution_id or 0


def graph_of(paths: Sequence[Sequence[Step]]) -> Graph:
    """From the steps of each trial, oldest first."""
    steps = {box_id(step): step for path in paths for step in path}
    edges = _edges(steps)
    nodes = _in_order(paths, {(steps[start].node, steps[end].node) for start, end in edges})
    # Trials that share their early steps stand side by side, so that few edges cross.
    ranked = sorted(range(len(paths)), key=lambda t: sorted((nodes.index(s.node), box_id(s)) for s in paths[t]))
    place = {trial: position for position, trial in enumerate(ranked)}
    users: dict[int, list[int]] = defaultdict(list)
    for trial, path in enumerate(paths):
        for box in dict.fromkeys(map(box_id, path)):
            users[box].append(trial)
    authors = {box_id(step): trial for trial, path in enumerate(paths) for step in path if step.state != REUSED}
    middle = {box: statistics.fmean(place[trial] for trial in trials) for box, trials in users.items()}
    rows: dict[str, list[Box]] = {}
    for row, node in enumerate(nodes):
        ids = sorted((i for i in steps if steps[i].node == node), key=middle.__getitem__)
        width = 100 / len(ids)
        rows[node] = [
            Box(i, row, at * width, width, users[i], authors.get(i), _unfinished(steps[i]), not steps[i].trial)
            for at, i in enumerate(ids)
        ]
    boxes = {box.id: box for row in rows.values() for box in row}
    return Graph(rows, [(boxes[start], boxes[end]) for start, end in sorted(edges)])


def _unfinished(step: Step) -> str:
    return "running" if step.ended is None else {FAILED: "failed", EARLY_STOPPED: "stopped"}.get(step.state, "")


def _edges(steps: Mapping[int, Step]) -> set[tuple[int, int]]:
    """Without those that a longer way implies."""
    makers = {artifact.id: box for box, step in steps.items() for artifact in step.made()}
    feeders = {box: {makers[a.id] for a in step.made_from() if a.id in makers} for box, step in steps.items()}
    above: dict[int, set[int]] = {}
    for box in sorted(steps):  # An execution is younger than those that fed it.
        above[box] = feeders[box].union(*(above.get(feeder, ()) for feeder in feeders[box]))
    return {(f, box) for box in steps for f in feeders[box] if not any(f in above[other] for other in feeders[box])}


def _in_order(paths: Sequence[Sequence[Step]], feeding: set[tuple[str, str]]) -> list[str]:
    nodes = list(dict.fromkeys(step.node for path in sorted(paths, key=len, reverse=True) for step in path))
    feeders = {node: [start for start in nodes if (start, node) in feeding and start != node] for node in nodes}
    try:
        return list(graphlib.TopologicalSorter(feeders).static_order())
    except graphlib.CycleError:  # Steps recorded by hand may take turns.
        return nodes
