"""We cannot see into a connection. So a trial runs no step whose source publishes through a client that we know."""

from collections.abc import Iterable

from kubeflow_adapter.code_digest import Habit
from kubeflow_adapter.errors import Harmful
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.pipeline.scoring import sounds_like_deploying
from kubeflow_adapter.store import names


def refuse_publishers(running: Iterable[Node]) -> None:
    for node in (node for node in running if not node.is_allowed):
        takes_model = any(channel.artifact_type == names.MODEL for channel in node.channels)
        if Habit.PUBLISHES in node.code.habits:
            cause = f"{node.id} registers, uploads or deploys something"
        elif takes_model and sounds_like_deploying(node) and Habit.NETWORK in node.code.habits:
            cause = f"{node.id} seems to send a model to a service"
        else:
            continue
        fix = f"Move that to a step that the score does not need, or let it happen with --allow {node.id}."
        raise Harmful(f"{cause}, which only an ordinary run and promote may do", fix=fix)
