"""What `provision` prints. tests/sweep/remote/test_submit.py applies it, and tests/end_to_end/pods runs it."""

import json

import pytest
import yaml


def printed(folder, *options):
    objects = list(yaml.safe_load_all(folder.cli("provision", "-n", "team", *options).out))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def settings_in(objects):
    return json.loads(objects["ConfigMap/kubeflow-adapter"]["data"]["settings.json"])


def test_printing_needs_no_cluster_and_only_the_password_differs_each_time(empty):
    first, second = printed(empty), printed(empty)
    secret, other = (objects.pop("Secret/kubeflow-adapter-db") for objects in (first, second))
    assert first == second and secret["data"] != other["data"] and secret["immutable"]
    assert {"PersistentVolumeClaim/kubeflow-adapter", "Deployment/kubeflow-adapter-db", "Role/kubeflow-adapter"} < set(
        first
    )
    assert settings_in(first)["root"] == "/mnt/kubeflow-adapter/root"


def test_what_is_named_takes_the_place_of_ours(empty):
    database = ("--store", "postgresql://me@db/ml", "--store-password-secret", "db/password")
    objects = printed(empty, *database, "--root", "s3://bucket/root", "--secret", "AWS_ACCESS_KEY_ID=keys/id")
    assert not [name for name in objects if name.startswith(("Secret", "Deployment", "PersistentVolumeClaim"))]
    assert objects["Role/kubeflow-adapter"]["rules"][-1]["resourceNames"] == ["db"]
    assert (settings_in(objects)["store"], settings_in(objects)["volumes"]) == ("postgresql://me@db:5432/ml", {})
    objects = printed(empty, "--volume", "shared")
    assert (settings_in(objects)["root"], "PersistentVolumeClaim/kubeflow-adapter" in objects) == (
        "/mnt/shared/root",
        False,
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-n Team", "is no namespace"),
        ("--store mysql://me:s3cret@db/ml", "would be readable"),
        ("--env API_TOKEN=s3cret", "--secret API_TOKEN="),
        ("--env SOURCE=https://me:s3cret@host/data", "--secret SOURCE="),
        ("--store-password-secret db/password", "give its --store too"),
        ("--store /mnt/kubeflow-adapter/store.sqlite", "could not be asked from outside"),
        ("--root /elsewhere", "No volume backs the root"),
        ("--size much", "is no size"),
        ("--apply", "Set KUBECONFIG"),
    ],
)
def test_what_could_not_work_is_refused(empty, options, cause):
    said = empty.refusal("provision", "-n", "team", *options.split())
    assert cause in said and "s3cret" not in said


@pytest.mark.parametrize("command", ["gc --yes", "rollback pipeline.py:create"])
def test_a_namespace_that_cannot_be_reached_never_means_this_folders_store(toy, command):
    toy.run()
    assert "Set KUBECONFIG" in toy.refusal(*command.split(), "-n", "team")
    assert toy.cli("trials", "-n", "team", "--json").json == {"experiments": []}
