"""An artifact by its content, so that equal inputs are equal whoever made them."""

from collections.abc import Iterator

from kubeflow_adapter.cache.outputs import Inventory, inventory
from kubeflow_adapter.store import names
from kubeflow_adapter.store.client import set_texts, text_of
from kubeflow_adapter.store.queries import PropertyValue, StoredArtifact
from kubeflow_adapter.store.steps import Artifacts, all_of
from kubeflow_adapter.values import digest, digest_bytes

# Notes on who made an artifact, and what became of it. The fingerprint has the times of an ExampleGen's files.
_OF_ITS_HISTORY = (
    *("name", "pipeline_name", "producer_component", "state", "tfx_version", "input_fingerprint"),
    names.COLLECTED,
)


def add_digests(outputs: Artifacts, files: Inventory, root: str) -> None:
    """Give each new artifact the digest of its files. Outside the root, where it is counts too."""
    for artifact in all_of(outputs):
        uri = artifact.uri
        # A KFP task may write beside its artifact's path, so the folder around it counts.
        holder = next((held for held in (uri.rpartition("/")[0], uri) if held in files), None)
        is_own = uri.startswith(root + "/")
        held = files[holder] if holder else inventory([uri] if is_own else []).get(uri)
        place = uri.removeprefix(holder or uri) if is_own else uri
        set_texts(artifact, {names.CONTENT: digest(held and held["content"], place)})


def of_artifact(artifact: StoredArtifact) -> str:
    """Its files, and the metadata that a step can read. One that has no digest is equal only to itself."""
    if not text_of(artifact, names.CONTENT):
        return str(artifact.id)
    values = {name: digest_bytes(value.SerializeToString(deterministic=True)) for name, value in _properties(artifact)}
    return digest(artifact.type, values)


def of_outputs(outputs: Artifacts) -> str:
    return digest({name: list(map(of_artifact, members)) for name, members in outputs.items()})


def inputs_named_by(outputs: Artifacts, inputs: Artifacts) -> list[int]:
    """As a blessing has the id of its model. Such an output would be wrong about an equal input from elsewhere."""
    values = [(name, value) for artifact in all_of(outputs) for name, value in _properties(artifact)]
    ids = {value.int_value for name, value in values if name.endswith("_id")}
    texts = [*(value.string_value for _, value in values), *(artifact.uri for artifact in all_of(outputs))]
    named = (a for a in all_of(inputs) if a.id in ids or (a.uri and any(a.uri in text for text in texts)))
    return sorted({artifact.id for artifact in named})


def _properties(artifact: StoredArtifact) -> Iterator[tuple[str, PropertyValue]]:
    yield from artifact.properties.items()
    yield from ((name, value) for name, value in artifact.custom_properties.items() if name not in _OF_ITS_HISTORY)
