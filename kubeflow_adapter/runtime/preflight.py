"""Before any step starts, check that the root can be written, and that the data in buckets can be reached."""

from collections.abc import Iterable

from kubeflow_adapter.cluster.kfp_backend import KfpBackend
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import file_system_for, is_staged, staging
from kubeflow_adapter.files.system import Denied
from kubeflow_adapter.pipeline import Node, Plan


def check_places(plan: Plan, running: Iterable[Node]) -> None:
    """Only the nodes that are to run count, so a sweep needs no access to the serving folder."""
    file_system_for(plan.root).check_writable(plan.root)
    places = [plan.root]
    for node in running:
        data = [value for value in node.parameters.values() if node.reads_data and isinstance(value, str)]
        for url in (*data, *node.declared.files):
            # A step before it may yet write the data, and a condition may keep it from looking.
            if _is_missing(url, plan) and url in data and not (node.upstream or node.is_conditional):
                raise BadInput(f"{node.id} reads {url}, and nothing is there", fix="Check the URL.")
        if (folder := node.serving_folder) and is_staged(folder):
            file_system_for(folder).check_writable(folder)
        places += [*data, *node.declared.files, folder or ""]
    if any(map(is_staged, places)):
        staging.check()


def _is_missing(url: str, plan: Plan) -> bool:
    try:
        return file_system_for(url).is_missing(url)
    except Denied:
        if plan.dialect.runs_on_kfp and KfpBackend.named_in():  # KFP fetches it, with credentials of its own.
            return False
        raise
