"""Fixtures that run one test on both kinds of bucket: S3 on SeaweedFS, and gs:// on an emulator.

A module takes them with `bucket, relay = clouds.bucket, clouds.relay`, in place of those that have only S3.
"""

import contextlib
from pathlib import Path

import pytest

from tests.support import servers
from tests.support.buckets import Bucket, GoogleBucket, Relay


def only(scheme):
    return pytest.mark.parametrize("bucket", [scheme], indirect=True)


@contextlib.contextmanager
def gcs_emulator():
    port = servers.free_port()
    command = [servers.peer("gcs"), "-I", Path(__file__).with_name("gcs_server.py"), str(port)]
    server = servers.Server(command, port, env={})
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.stop()


@pytest.fixture(params=["s3", "gs"])
def bucket(request, tmp_path, monkeypatch):
    """An empty bucket. Its `variables` are set in this process. Give them to a workspace's commands yourself."""
    with contextlib.ExitStack() as stack:
        if request.param == "s3":
            made = Bucket(request.getfixturevalue("seaweedfs")[1], tmp_path / "staging")
        else:
            made = GoogleBucket(stack.enter_context(gcs_emulator()), tmp_path / "staging")
        for name, value in made.variables.items():
            monkeypatch.setenv(name, value)
        yield made


@pytest.fixture
def relay(bucket, monkeypatch):
    """From now on, the bucket's `variables` lead through it."""
    with contextlib.closing(Relay(bucket.variables[bucket.endpoint])) as started:
        bucket.variables[bucket.endpoint] = started.url
        monkeypatch.setenv(bucket.endpoint, started.url)
        yield started
