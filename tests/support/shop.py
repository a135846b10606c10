"""A plain KFP pipeline that trains and deploys, in which nothing is marked."""

from tests.support import plain
from tests.support.plain import PLAIN
from tests.support.workspace import choices

PIPELINE = """
@component
def train(x: int, model: Output[Model], metrics: Output[Metrics], scale: int = 10):
    import os
    data = open("data.txt").read()
    open(model.path, "w").write(f"model-{x} of {data}")
    metrics.log_metric("score", x)

@component
def update(model: Input[Model], serving: str, tag: str, scale: int = 10):
    import os, shutil, signal
    print("update", os.getpid(), file=open("calls.log", "a"), flush=True)
    os.makedirs(serving, exist_ok=True)
    shutil.copyfile(model.path, f"{serving}/model")
    open(f"{serving}/about", "w").write(f"{tag} {scale}")
    if os.path.exists("hold"):
        open("held", "w").write(str(os.getpid()))
        signal.pause()
    assert not os.path.exists("unhealthy"), "the health check failed"

@dsl.pipeline(name="shop")
def shop(x: int = 0, serving: str = "production", tag: str = "v0", scale: int = 10):
    # ABOVE
    update(model=train(x=x, scale=scale).outputs["model"], serving=serving, tag=tag, scale=scale)
"""


class Shop:
    def __init__(self, workspace):
        self.at = plain.write(workspace, PIPELINE)
        workspace.write("data.txt", "a")

    def sweep(self, *values, name="tuning", options=(), **spec):
        """Each trial's name, by its x."""
        self.at.experiment(choices("x", *values), name=name, **spec)
        trials = self.at.sweep(*options, pipeline=PLAIN).json["trials"]
        return {trial["parameters"]["x"]: trial["name"] for trial in trials}

    def run(self, x, *options, **rest):
        return self.at.cli("run", PLAIN, "--param", f"x={x}", *options, **rest)

    def promote(self, *options, **rest):
        return self.at.cli("promote", PLAIN, "tuning", *options, **rest)

    def rollback(self, *options, **rest):
        return self.at.cli("rollback", PLAIN, *options, **rest)

    def served(self, destination="production"):
        file = self.at / destination / "model"
        return file.read_text() if file.exists() else None


def tree(folder):
    """What someone else would see."""
    paths = (path for path in folder.rglob("*") if not {".kubeflow-adapter", "__pycache__"}.intersection(path.parts))
    return {
        str(path.relative_to(folder)): f"-> {path.readlink()}"
        if path.is_symlink()
        else path.is_dir() or path.read_bytes()
        for path in paths
    }
