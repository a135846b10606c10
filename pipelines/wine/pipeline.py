"""Tell the cultivar of a wine from its chemistry. One task downloads, one runs a shell script, and one trains.

It is plain KFP, with nothing marked.
"""

from kfp import dsl
from kfp.dsl import Dataset, Input, Metrics, Model, Output


@dsl.component(base_image="python:3.12-slim")
def download(url: str, raw: Output[Dataset]):
    import urllib.request

    urllib.request.urlretrieve(url, raw.path)


@dsl.component(base_image="python:3.12-slim")
def prepare(raw: Input[Dataset], parts: Output[Dataset]):
    import subprocess

    subprocess.run(["sh", "prepare.sh", raw.path, parts.path], check=True)


@dsl.component(base_image="python:3.12-slim", packages_to_install=["scikit-learn"])
def train(parts: Input[Dataset], neighbors: int, model: Output[Model], metrics: Output[Metrics]):
    import joblib
    import numpy as np
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    seen, unseen = (np.loadtxt(f"{parts.path}/{name}.csv", delimiter=",") for name in ("train", "test"))
    classifier = make_pipeline(StandardScaler(), KNeighborsClassifier(neighbors)).fit(seen[:, :-1], seen[:, -1])
    metrics.log_metric("accuracy", classifier.score(unseen[:, :-1], unseen[:, -1]))
    joblib.dump(classifier, model.path)


@dsl.pipeline(name="wine")
def wine(url: str = "http://127.0.0.1:8000/wine.csv", neighbors: int = 5):
    raw = download(url=url)
    train(parts=prepare(raw=raw.output).output, neighbors=neighbors)
