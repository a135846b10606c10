"""An artifact by its content, so that equal inputs are equal whoever made them."""

from kubeflow_adapter.cache.outputs import Inventory, inventory
from kubeflow_adapter.store import Artifacts, Packed, StoredArtifact, all_of
from kubeflow_adapter.values import digest


def add_digests(outputs: Artifacts, files: Inventory, root: str) -> None:
    """Give each new artifact the digest of its files. Outside the root, where it is counts too."""
    for artifact in all_of(outputs):
        uri = artifact.uri
        # A KFP task may write beside its artifact's path, so the folder around it counts.
        holder = next((held for held in (uri.rpartition("/")[0], uri) if held in files), None)
        is_own = uri.startswith(root + "/")
        held = files[holder] if holder else inventory([uri] if is_own else []).get(uri)
        place = uri.removeprefix(holder or uri) if is_own else uri
        artifact.content = digest(held and held["content"], place)


def of_artifact(artifact: StoredArtifact) -> str:
    """Its files, and the metadata that a step can read. One that has no digest is equal only to itself."""
    if not artifact.content:
        return str(artifact.id)
    values = artifact.readable_values().items()
    return digest(artifact.type, {name: repr(value) if isinstance(value, Packed) else value for name, value in values})


def of_outputs(outputs: Artifacts) -> str:
    return digest({name: list(map(of_artifact, members)) for name, members in outputs.items()})


def inputs_named_by(outputs: Artifacts, inputs: Artifacts) -> list[int]:
    """As a blessing has the id of its model. Such an output would be wrong about an equal input from elsewhere."""
    values = [(name, value) for artifact in all_of(outputs) for name, value in artifact.readable_values().items()]
    ids = {value for name, value in values if name.endswith("_id") and isinstance(value, int)}
    texts = [*(value for _, value in values if isinstance(value, str)), *(artifact.uri for artifact in all_of(outputs))]
    named = (a for a in all_of(inputs) if a.id in ids or (a.uri and any(a.uri in text for text in texts)))
    return sorted({artifact.id for artifact in named})
