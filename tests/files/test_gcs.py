"""What only gs:// has. The emulator asks for no credentials, so a relay before it plays Google's part in those."""

import contextlib
import json
import subprocess
import threading
import time
from pathlib import Path

import numpy
import pytest

from kubeflow_adapter.cache import data, outputs
from kubeflow_adapter.errors import BadInput, ServiceAway
from kubeflow_adapter.files import exists, file_system_for
from kubeflow_adapter.values import digest
from tests.support import clouds, servers
from tests.support.buckets import Relay

pytestmark = clouds.only("gs")
bucket, relay = clouds.bucket, clouds.relay

TOKEN = "s3cret-token"


@pytest.fixture
def google(relay, monkeypatch):
    """To the client, the relay is now Google itself, for which it looks for credentials."""
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setenv("API_ENDPOINT_OVERRIDE", relay.url)
    return relay


@pytest.fixture
def login(bucket, tmp_path, monkeypatch):
    """The server that gives tokens for a service account, whose key the environment names."""
    key = subprocess.run([servers.program("openssl"), "genrsa"], check=True, capture_output=True, text=True).stdout
    with contextlib.closing(Relay("")) as server:
        server.interfere = lambda request: (200, json.dumps({"access_token": TOKEN, "expires_in": 3600}))
        account = {"type": "service_account", "client_email": "me@x.invalid", "private_key": key}
        (tmp_path / "key.json").write_text(json.dumps(account | {"token_uri": server.url}))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
        yield server


def refusal_of(url, kind=BadInput):
    with pytest.raises(kind) as refusal:
        file_system_for(url).check_writable(url)
    assert refusal.value.fix and "s3cret" not in str(refusal.value) and "\n" not in str(refusal.value)
    assert refusal.value.__context__ is None or refusal.value.__suppress_context__
    return str(refusal.value)


@pytest.mark.parametrize(
    ("root", "variables", "message"),
    [
        ("gs://no-such-bucket/root", {}, "There is no bucket no-such-bucket"),
        ("gs://", {}, "names no bucket"),
        ("gs://a b/root", {}, "no valid URL"),
        ("{}/root?secret=s3cret", {}, "Write a plain folder"),
        ("gs://me:s3cret@bucket/root", {}, "has credentials in it"),
        ("{}/root", {"STORAGE_EMULATOR_HOST": "127.0.0.1:9"}, "STORAGE_EMULATOR_HOST is no URL"),
    ],
)
def test_a_wrong_root_is_a_short_error(bucket, monkeypatch, root, variables, message):
    bucket.files.check_writable(f"{bucket.url}/root")
    assert bucket.keys() == []
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert message in refusal_of(root.format(bucket.url))


def test_without_credentials_public_data_can_be_read(bucket, google):
    bucket.write("data/x", "1")
    google.interfere = lambda request: 401 if request.is_upload else None
    with bucket.files.local_copy(f"{bucket.url}/data/x") as copy:
        assert Path(copy).read_text() == "1"
    assert "There are no credentials" in (message := refusal_of(bucket.url)) and "gcloud auth" in message
    google.interfere = lambda request: 401
    assert "There are no credentials" in refusal_of(bucket.url)


@pytest.mark.parametrize("value", ['{"private_key": "s3cret"}', __file__], ids=["the key itself", "another file"])
def test_a_key_that_cannot_be_read_is_not_quoted(bucket, google, monkeypatch, value):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", value)
    assert "does not name a file of Google credentials" in refusal_of(bucket.url)
    assert not google.requests


def test_a_service_account_logs_in_once_and_starts_no_thread(bucket, google, login, monkeypatch):
    started, start, ours = [], threading.Thread.start, threading.current_thread()

    def noted(thread):
        started.extend([thread] * (threading.current_thread() is ours))
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", noted)
    bucket.files.check_writable(f"{bucket.url}/root")
    assert not exists(f"{bucket.url}/root") and not started and len(login.requests) == 1
    assert {request.headers["authorization"] for request in google.requests} == {f"Bearer {TOKEN}"}

    denied = json.dumps({"error": {"message": f"me@x.invalid ({TOKEN}) lacks storage.objects.create"}})
    google.interfere = lambda request: (403, denied) if request.is_upload else None
    assert f'may not write to {bucket.url}: "me@x.invalid (***) lacks storage' in refusal_of(bucket.url)
    google.interfere = lambda request: 401
    assert "does not accept the credentials" in refusal_of(bucket.url)


def test_a_refused_login_is_told_from_an_outage(bucket, google, login, monkeypatch):
    monkeypatch.setenv("KUBEFLOW_ADAPTER_S3_PATIENCE", "0")
    login.interfere = lambda request: (400, json.dumps({"error": "invalid_grant", "error_description": "s3cret"}))
    assert "does not accept the credentials" in refusal_of(bucket.url)
    login.interfere = lambda request: 0
    assert "Google Cloud Storage does not answer" in refusal_of(bucket.url, ServiceAway)


def test_equal_bytes_are_equal_but_a_composed_object_counts_by_its_generation(bucket, relay):
    for key in ("a", "b"):
        bucket.write(key, "1")
    assert data.content_digest(f"{bucket.url}/a", None) == data.content_digest(f"{bucket.url}/b", None)
    seen = set()
    for generation in (1, 2):  # The emulator gives every object an MD5.
        composed = {"name": "a/x", "size": "1", "generation": generation, "updated": "2026-01-01T00:00:00.000Z"}
        relay.interfere = lambda request, composed=composed: (200, json.dumps({"items": [composed]}))
        seen.add(data.folder_digest(f"{bucket.url}/a", None))
    assert len(seen) == 2


def test_an_output_that_was_stored_with_tensorflows_times_stands_until_it_is_rewritten(bucket):
    bucket.write("model/x", "1")
    minute, _, seconds = bucket.described("model/x")["updated"].rstrip("Z").rpartition(":")
    whole, seconds = numpy.datetime64(minute, "s").astype(int), numpy.float32(seconds)
    fraction = (seconds - numpy.floor(seconds)) * numpy.float32(1e9)
    then = digest({"/x": digest(1, (int(whole) + int(seconds)) * 10**9 + int(fraction))})
    url = f"{bucket.url}/model"
    published = {url: outputs.inventory([url])[url] | {"files": then}}
    assert outputs.first_changed(published) is None
    time.sleep(0.01)
    bucket.write("model/x", "2")
    assert outputs.first_changed(published) == f"{url}/x"
