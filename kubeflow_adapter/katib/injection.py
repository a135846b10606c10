"""`inject`: add variables and identity to the user's own manifest, and leave the rest as they wrote it."""

import io
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml
from ruamel.yaml import YAML, YAMLError

from kubeflow_adapter.cluster import workloads
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.experiment import extensions, rules
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.files import documents
from kubeflow_adapter.katib import admission, algorithms, collectors, manifests
from kubeflow_adapter.pipeline import env as environments
from kubeflow_adapter.store import instances
from kubeflow_adapter.store.location import STORE_VARIABLE, Location

_DOCUMENT_MARKER = re.compile(r"^((?:---|\.\.\.)(?:[ \t]*(?:#.*)?\r?\n|[ \t]+|\Z))", re.MULTILINE)


@dataclass(frozen=True)
class Injected:
    yaml: str
    warnings: Sequence[str]


def inject(
    manifest: str, env: Mapping[str, str] | None = None, *, store: Any = None, source: str = "The manifest"
) -> Injected:
    """Take a manifest's text, and return it with `env` and identity in every workload. A second time changes nothing.

    Args:
        manifest: YAML or JSON, with any number of objects.
        env: Variables for every container that runs your work.
        source: What to call the manifest in a message, such as its file's name.
        store: Where `record_step` and `report_metrics` are to write. It is not opened.
    """
    env = environments.checked(env or {})
    if store and (location := Location.of(store)):
        if location.password:
            raise BadInput(f"The password of {location} would be readable in the manifest. Take it from a Secret.")
        env[STORE_VARIABLE] = repr(location)
    checked = documents.parse(manifest, source)
    if manifest.lstrip().startswith("{"):
        manifest = documents.dump(*map(documents.plain, checked))
    if any(map(_is_compiled_for_kfp, checked)):
        raise BadInput(
            f"{source} is a compiled KFP pipeline, whose pods KFP makes. For a TFX pipeline, use `compile --env`. "
            "In a KFP pipeline, call task.set_env_variable, and see kubeflow_adapter.components.read_identity."
        )
    # Only the documents that have a workload are written anew. All else, comments too, stays as it is.
    editor, pieces, warnings, count = _editor_like(manifest), _DOCUMENT_MARKER.split(manifest), list[str](), 0
    for place in range(0, len(pieces), 2):
        if injected := _inject_into(pieces[place], editor, source, env, warnings):
            pieces[place], count = injected, count + 1
    if not count:
        kinds, causes = listing(["Experiment", *workloads.KINDS]), "".join(f" {warning}." for warning in warnings)
        raise BadInput(f"{source} has no workload to inject into.{causes} Known kinds: {kinds}.")
    return Injected("".join(pieces), warnings)


def _inject_into(text: str, editor: Any, source: str, env: Mapping[str, str], warnings: list[str]) -> str | None:
    """The new text of one document, or None if it has no workload."""
    if not re.search(r"^\s*[^#%\s]", text, re.MULTILINE):
        return None
    head = re.match(r"([ \t]*(#.*)?\r?\n)*", text)[0]  # type: ignore[index]
    try:
        edited = editor.load(text.removeprefix(head))
    except YAMLError as error:
        raise BadInput(f"{source} is not valid YAML: {' '.join(str(error).split())[:200]}") from None
    pairs = zip(_objects(edited), _objects(next(iter(documents.parse(text, source)), None)), strict=True)
    if not sum(_inject_one(edited, read, env, warnings) for edited, read in pairs):
        return None
    editor.dump(edited, written := io.StringIO())
    # The editor drops a comment that stands in some odd places, as within brackets. Such a one goes to the top.
    lost = [found for found in _comments(text.removeprefix(head)) if found not in written.getvalue()]
    return "".join([head, *(f"{comment}\n" for comment in lost), written.getvalue()])


def _comments(text: str) -> list[str]:
    """They are what is left between YAML's tokens."""
    tokens = itertools.pairwise(yaml.scan(text, yaml.SafeLoader))
    gaps = (text[before.end_mark.index : after.start_mark.index] for before, after in tokens)
    return [comment.rstrip() for gap in gaps for comment in re.findall("#.*", gap)]


def _is_compiled_for_kfp(document: Any) -> bool:
    annotations = workloads.mapping_at(document, "metadata", "annotations")
    is_v2 = isinstance(document, dict) and {"pipelineInfo", "pipelineSpec"} & document.keys()
    return bool(is_v2) or "pipelines.kubeflow.org/pipeline_spec" in annotations


def _objects(document: Any) -> list[Any]:
    is_list = isinstance(document, dict) and document.get("kind") == "List"
    return list(workloads.mappings_at(document, *(("items", "*") if is_list else ())))


def _inject_one(edited: Any, read: Any, env: Mapping[str, str], warnings: list[str]) -> bool:
    is_experiment = edited.get("kind") == "Experiment"
    template = workloads.mapping_at(edited, "spec", "trialTemplate")
    workload = workloads.mapping_at(template, "trialSpec") if is_experiment else edited
    name = f"{edited.get('kind')} {workloads.mapping_at(edited, 'metadata').get('name', '')}".strip()
    if not workloads.containers(workload):
        of_template = f"has a trial template of the kind {workload.get('kind', 'ConfigMap')}"
        warnings.append(f"{name} {of_template if is_experiment else 'is no workload that we know'}, and is unchanged")
        return False
    for_primary = {}
    if is_experiment:
        experiment, faults = rules.examined(read, extensions.beyond_katib, *admission.RULES)
        warnings += [f"{name}: {fault}".rstrip(".") for fault in faults]
        # It is the user's own Experiment, so we rewrite nothing in it.
        warnings += [f"{name}: {replace(found, rewrite=None)}" for found in algorithms.adapted(experiment)[1]]
        for_primary[str(template.get("primaryContainerName"))] = _trial_variables(experiment, template)
    workloads.set_variables(workload, [*manifests.literals(env, is_experiment), *workloads.pod_identity()], for_primary)
    return True


def _trial_variables(experiment: Experiment, template: Any) -> list[workloads.Entry]:
    collector = admission.collector_of(experiment, default=collectors.STDOUT)
    # We write only Katib's own format, so under a filter the user's code goes on printing its metrics.
    is_ours = collector["kind"] in collectors.KINDS and not admission.filters_of(experiment)
    assignment = Assignment(
        instance=f"{instances.INJECTED}{experiment.digest()[:8]}",
        digest=experiment.digest(),
        objective=experiment.objective if experiment.objective.type in ("maximize", "minimize") else None,
        collector=collector if is_ours else {"kind": collectors.NONE},
        early_stopping=experiment.spec.early_stopping is not None,
        suggestion_service=manifests.suggestion_service(experiment, template.get("trialSpec")),
    )
    # Values that would corrupt the trial's JSON are not passed on.
    is_unsafe = experiment.spec.nas_config or any(admission.value_faults(experiment))
    names = [] if is_unsafe else [parameter.name for parameter in experiment.spec.parameters]
    if names and not template.get("trialParameters"):
        template["trialParameters"] = []
    return manifests.trial_variables(names, assignment, template.get("trialParameters", []))


def _editor_like(text: str) -> Any:
    editor = YAML()
    editor.preserve_quotes, editor.width = True, 2**20
    if re.search(r"^( *)[\w.-]+: *\n\1 +- ", text, re.MULTILINE):  # Its lists are indented under their keys.
        editor.indent(mapping=2, sequence=4, offset=2)
    return editor
