"""The cluster under test: the one in TEST_KUBECONFIG, or with TEST_ON_NODE set, a node of our own."""

import contextlib
import os
import secrets

import pytest
import requests

from tests import node
from tests.end_to_end.pods import project, stand_in
from tests.end_to_end.pods.kfp import Backend
from tests.end_to_end.pods.kubectl import Kubectl
from tests.end_to_end.pods.site import Site
from tests.end_to_end.pods.team import Team
from tests.support import servers
from tests.support.kubernetes import INJECTION

_NODE_IMAGE = "localhost/suite:1"


@pytest.fixture(scope="session")
def image():
    if os.environ.get("TEST_ON_NODE"):
        return _NODE_IMAGE
    return os.environ.get("TEST_IMAGE") or pytest.exit("Set TEST_IMAGE to the image of `make cluster-image`.", 2)


@pytest.fixture(scope="session")
def kube(tmp_path_factory):
    if not os.environ.get("TEST_ON_NODE"):
        # Never KUBECONFIG, which may well be that of production.
        yield Kubectl(os.environ.get("TEST_KUBECONFIG") or pytest.exit("Set TEST_KUBECONFIG to a kubeconfig file.", 2))
        return
    if obstacle := node.obstacle():
        servers.missing(obstacle)
    folder = tmp_path_factory.mktemp("node")
    with node.running(folder / "state") as started:
        node.images.write_project(folder / "image.tar", _NODE_IMAGE, project.write(folder / "project"))
        started.load(folder / "image.tar")
        yield Kubectl(started.kubeconfig)


@pytest.fixture(scope="session")
def katib(kube):
    """A node of our own has none until a test asks for it."""
    if os.environ.get("TEST_ON_NODE"):
        with stand_in.katib(kube, _NODE_IMAGE):
            yield
    elif kube("get", "crd", "experiments.kubeflow.org", "--ignore-not-found"):
        yield
    else:
        pytest.skip("the cluster has no Katib")


@pytest.fixture(scope="session")
def kfp(kube):
    services = kube.items("services", "--all-namespaces", "--field-selector=metadata.name=ml-pipeline")
    if not services:
        pytest.skip("the cluster has no KFP")
    own = kube.within(services[0]["metadata"]["namespace"])
    with own.forwarding("ml-pipeline", 8888) as address:
        if requests.get(f"http://{address}/apis/v2beta1/healthz", timeout=30).json().get("multi_user"):
            pytest.skip("the cluster's KFP is multi-user, and the suite makes no profile")
        yield Backend(own, f"http://{address}")


@pytest.fixture
def new_site(kube, image, empty):
    """Makes a site in a new namespace with these labels, or in one that exists. Afterwards, all of it is removed."""
    project.write(empty.folder)
    with contextlib.ExitStack() as stack:

        def make(labels=INJECTION, namespace=None):
            site = Site(kube.within(namespace or f"kubeflow-adapter-test-{secrets.token_hex(4)}"), image, empty)
            if namespace:
                stack.callback(site.remove)
            else:
                metadata = {"name": site.kube.namespace, "labels": labels}
                kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
                stack.callback(kube, "delete", "namespace", site.kube.namespace, "--wait=false")
            stack.callback(site.print_logs)
            return stack.enter_context(site.set_up())

        yield make


@pytest.fixture
def team(kube, image, empty):
    """An empty namespace, and the project's folder."""
    project.write(empty.folder)
    made = Team(kube.within(f"team-{secrets.token_hex(4)}"), image, empty)
    kube("create", "namespace", made.name)
    yield made
    made.print_logs()
    kube("delete", "namespace", made.name, "--wait=false")


@pytest.fixture
def site(katib, new_site):
    return new_site()
