"""What the toy pipeline serves, as a model server and stock TFX see it."""

from kubeflow_adapter.lineage.steps import read_steps


def stock_baseline(toy):
    """The model that stock TFX's Resolver chooses now."""
    toy.python("""
        import os, pipeline
        from tfx import v1 as tfx

        whole = pipeline.create(store=".kubeflow-adapter/metadata.sqlite")
        only = [node for node in whole.components if node.id == "Baseline"]
        only[0].downstream_nodes.clear()
        made = tfx.dsl.Pipeline("toy", os.path.abspath("stock"), whole.metadata_connection_config, only)
        tfx.orchestration.LocalDagRunner().run(made)
    """)
    (step,) = read_steps(toy.store, list(toy.store.every_execution())[-1:])
    assert step.node == "Baseline"
    return [artifact.uri for artifact in step.outputs.get("model", ())]


def best_of(result):
    return next(trial for trial in result.json["trials"] if trial["name"] == result.json["best"])


def served(toy):
    return [path.read_text() for path in sorted(toy.folder.glob("serving/*/score"))]
