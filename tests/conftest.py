import contextlib
import os
import sys
import uuid
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from kubeflow_adapter import identity
from tests.support import servers, warm
from tests.support.buckets import Bucket, Relay
from tests.support.katib import DbManager
from tests.support.service import Service
from tests.support.workspace import Workspace
from tests.support.zygote import FOR_KFP, Zygote

os.environ |= {"NO_GCE_CHECK": "true", "GLOG_minloglevel": "3", "KUBECONFIG": os.devnull}
# Most of the suite's time goes into forking processes that hold TensorFlow. Huge pages make that quicker.
os.environ |= {"PYTHONMALLOC": "malloc", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"}
_SETTINGS = ("AWS_", "S3_", "MINIO_", "GOOGLE_", "CLOUDSDK_", "API_ENDPOINT_OVERRIDE", "PG")
for name in list(os.environ):
    if name in identity.VARIABLES or name.startswith(
        (*_SETTINGS, "KUBEFLOW_ADAPTER_", "KUBERNETES_", "METADATA_GRPC_")
    ):
        del os.environ[name]
# No test may find the user's own cloud account, or ask a cloud's metadata service for one.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
os.environ |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull)
os.environ |= {"STORAGE_EMULATOR_HOST": "http://127.0.0.1:9", "CLOUDSDK_CONFIG": os.devnull}
# Nor may one use the user's own Podman or Docker, which would pull from a registry.
os.environ |= {"CONTAINERS_STORAGE_CONF": f"{os.devnull}/none", "DOCKER_HOST": f"unix://{os.devnull}"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# It would also draw the literals of whichever modules are loaded, so its examples would depend on the tests before.
mock.patch.object(providers, "_get_local_constants", lambda: providers._local_constants).start()

DATABASES = ["sqlite", "mysql", "mysql_8", "postgresql"]
SHARED_STORES = [*DATABASES, "grpc", "grpc-1.14"]


@pytest.fixture(autouse=True)
def unseeded():
    """Hypothesis seeds NumPy in this process. That would count in the key of every step that a later test runs here."""
    if numpy := sys.modules.get("numpy.random"):
        numpy.set_bit_generator(numpy.MT19937())


@pytest.fixture(scope="session")
def zygote(tmp_path_factory):
    with contextlib.closing(Zygote(tmp_path_factory.mktemp("output"))) as started:
        yield started


@pytest.fixture
def empty(tmp_path, zygote):
    yield Workspace(tmp_path / "project", zygote)
    zygote.end_leftovers()


@pytest.fixture
def toy(empty):
    return empty.with_toy()


@pytest.fixture
def python3(empty, tmp_path):
    """The interpreter of a pod's image. It has TFX imported already."""
    address, shim = uuid.uuid4().hex, tmp_path / "bin" / "python3"
    empty.start_python(f"from tests.support import warm; warm.serve({address!r})")
    shim.parent.mkdir()
    shim.write_text(f'#!/bin/sh\nexec {sys.executable} -IS {warm.__file__} {address} "$@"\n')
    shim.chmod(0o755)
    return shim


@pytest.fixture
def db_manager():
    with contextlib.closing(DbManager()) as started:
        yield started


@pytest.fixture
def service():
    with contextlib.closing(Service()) as started:
        yield started


@pytest.fixture(scope="session")
def mysql():
    with servers.mysql() as started:
        yield started


@pytest.fixture(scope="session")
def mysql_8():
    with servers.mysql_8() as started:
        yield started


@pytest.fixture(scope="session")
def postgresql():
    with servers.postgresql() as started:
        yield started


@pytest.fixture(scope="session")
def seaweedfs():
    with servers.seaweedfs() as started:
        yield started


@pytest.fixture
def bucket(seaweedfs, tmp_path, monkeypatch):
    """An empty bucket. Its `variables` are set in this process. Give them to a workspace's commands yourself."""
    made = Bucket(seaweedfs[1], tmp_path / "staging")
    for name, value in made.variables.items():
        monkeypatch.setenv(name, value)
    return made


@pytest.fixture
def relay(bucket, monkeypatch):
    """From now on, the bucket's `variables` lead through it."""
    with contextlib.closing(Relay(bucket.variables["AWS_ENDPOINT_URL"])) as started:
        bucket.variables["AWS_ENDPOINT_URL"] = started.url
        monkeypatch.setenv("AWS_ENDPOINT_URL", started.url)
        yield started


def _empty_store(request, tmp_path):
    if request.param.startswith("grpc"):
        python = servers.peer("mlmd") if request.param == "grpc-1.14" else sys.executable
        with servers.grpc_store(tmp_path / "served.sqlite", python) as (_, url):
            yield url
    elif request.param in DATABASES[1:]:
        options = "?ssl-mode=REQUIRED" * (request.param == "mysql_8")
        yield f"{request.getfixturevalue(request.param)[1]}/test_{uuid.uuid4().hex}{options}"
    else:
        yield ":memory:" if request.param == "memory" else str(tmp_path / "store.sqlite")


@pytest.fixture(params=DATABASES)
def database(request, tmp_path):
    """The URL of an empty store, of each kind that both we and ML Metadata's client reach directly."""
    yield from _empty_store(request, tmp_path)


@pytest.fixture(params=SHARED_STORES)
def shared_store(request, tmp_path):
    """The URL of an empty store, of each kind that processes can share."""
    yield from _empty_store(request, tmp_path)


@pytest.fixture(params=["memory", *SHARED_STORES])
def any_store(request, tmp_path):
    yield from _empty_store(request, tmp_path)


@pytest.fixture(scope="session")
def light_zygote(tmp_path_factory):
    with contextlib.closing(Zygote(tmp_path_factory.mktemp("output"), FOR_KFP)) as started:
        yield started


@pytest.fixture
def light(tmp_path, light_zygote):
    """Like `empty`, for a plain KFP pipeline. Its commands have not imported TFX, and start much sooner."""
    yield Workspace(tmp_path / "project", light_zygote)
    light_zygote.end_leftovers()
