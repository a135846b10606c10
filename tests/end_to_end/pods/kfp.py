"""Run compiled pipelines on a cluster's KFP."""

import secrets

import requests

from kubeflow_adapter.cluster import kfp_api
from kubeflow_adapter.lineage import backward
from kubeflow_adapter.store.client import Store
from tests.end_to_end.pods.kubectl import until


class Backend:
    def __init__(self, kube, url):
        self.kube, self._url, self._client = kube, url, kfp_api.KfpClient(url, kube.namespace)
        self.option = ("--kfp-endpoint", f"http://ml-pipeline.{kube.namespace}:8888")

    def run(self, compiled, expect="SUCCEEDED", **parameters):
        """Returns the run's id when it has ended."""
        run = self._client.ensure_run("kubeflow-adapter-tests", secrets.token_hex(4), compiled, parameters, None)
        run_id = run["run_id"]
        until(lambda: self.state(run_id) in kfp_api.FINISHED, 900)
        assert self.state(run_id) == expect, self.kube("logs", f"--selector=pipeline/runid={run_id}", "--tail=15")
        return run_id

    def state(self, run_id):
        return self._client.state(run_id)

    def runs_in(self, experiment):
        query = {"experiment_id": self._client.experiment_id(experiment), "page_size": 100}
        return requests.get(f"{self._url}/apis/v2beta1/runs", query, timeout=30).json().get("runs", [])

    def pods(self, run_id):
        return {pod["metadata"]["name"] for pod in self.kube.items("pods", f"--selector=pipeline/runid={run_id}")}


def steps_of(store, run_id):
    return backward.run_steps(Store.open(store), run_id)
