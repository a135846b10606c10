"""A step as Markdown, for KFP's UI."""

import re

from kubeflow_adapter import results
from kubeflow_adapter.results import Step
from kubeflow_adapter.results.steps import who
from kubeflow_adapter.values import printable


def markdown(step: Step) -> str:
    facts = {
        "Why": step.error or step.reason,
        "Pod": step.pod,
        "Trial": step.trial,
        "Computed by": step.computed_by and who(step.computed_by),
        "Execution": step.execution_id,
        **{f"Note {number}": note for number, note in enumerate(step.notes, 1)},
    }
    state = "computed" if step.state == results.EXECUTED else step.state
    lines = [f"# {_escaped(step.node)}: {state}", ""]
    lines += [f"- **{name}:** {_escaped(value)}" for name, value in facts.items() if value]
    if step.outputs:
        lines += ["", "| Output | Type | Id | Path |", "|---|---|---|---|"]
        rows = ((key, a.type, a.id, a.pushed_to or a.uri) for key, members in step.outputs.items() for a in members)
        lines += [f"| {' | '.join(map(_escaped, row))} |" for row in rows]
    return "\n".join(lines) + "\n"


def _escaped(value: object) -> str:
    return re.sub(r"[\\`*\[\]<>|&~]|(?<!\w)_|_(?!\w)", lambda found: f"&#{ord(found[0])};", printable(str(value)))
