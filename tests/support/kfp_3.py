"""A stand-in for KFP 3, which has a task API and no ML Metadata. It follows `run.proto` and `artifact.proto`."""

from tests.support.kfp_backend import OneTaskKfp

_TYPES = {f"system.{name}": name for name in ("Artifact", "Model", "Dataset", "ClassificationMetrics")}


class Kfp3(OneTaskKfp):
    def answer(self, method, path, query, body):
        if not path.endswith("/tasks"):
            return super().answer(method, path, query, body)
        (run,) = (run for run in self.stored["runs"] if run["run_id"] in path)
        tasks, start = (
            [{"type": "ROOT", "state": "RUNNING"}, *run.get("own_tasks", ())],
            int(query.get("page_token") or 0),
        )
        # One to a page, so that a client has to ask for the next.
        return 200, {"tasks": tasks[start : start + 1]} | ({"next_page_token": "1"} if tasks[start + 1 :] else {})

    def _publish(self, run, name, component, made):
        run_id, outputs = run["run_id"], []
        for key, members in (made or {}).get("artifacts", {}).items():
            schema = component["outputDefinitions"]["artifacts"][key]["artifactType"]["schemaTitle"]
            metadata = members["artifacts"][0]["metadata"]
            if schema == "system.Metrics":
                found = [
                    {"name": n, "type": "Metric", "number_value": v, "metadata": {n: v}} for n, v in metadata.items()
                ]
            else:
                uri = f"{run['runtime_config']['pipeline_root']}/{run_id}/{name}/{key}"
                title = {} if schema in _TYPES else {"_kfp_schema_title": schema}
                found = [
                    {"name": key, "type": _TYPES.get(schema, "Artifact"), "uri": uri, "metadata": metadata | title}
                ]
            outputs += [{"artifact_key": key, "artifacts": [one]} for one in found]
        values = (made or {}).get("parameterValues", {}).items()
        pods = [
            {"name": "driver", "uid": "0", "type": "DRIVER"},
            {"name": f"pod-{run_id}", "uid": "uid", "type": "EXECUTOR"},
        ]
        task = {"type": "RUNTIME", "name": name, "pods": pods, "state": "FAILED" if made is None else "SUCCEEDED"}
        task["outputs"] = {"artifacts": outputs, "parameters": [{"parameter_key": k, "value": v} for k, v in values]}
        failure = {"status_metadata": {"message": "failed to execute component: exit status 1"}} if made is None else {}
        run["own_tasks"] = [task | failure]
