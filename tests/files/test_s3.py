"""What only S3 has: its credentials, its two schemes, and the ways in which stores differ."""

import contextlib
import datetime
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import exists, file_system_for
from kubeflow_adapter.files.buckets.clouds import cloud_of
from kubeflow_adapter.files.buckets.place import Place
from tests.support import servers
from tests.support.buckets import Relay

pytestmark = pytest.mark.xdist_group("s3")

LARGE = 17 * 2**20


def push(bucket):
    """It writes in each way that we do: whole, in parts, a folder's marker, a claim, and copies."""
    bucket.files.check_writable(f"{bucket.url}/serving")
    with bucket.files.new_version(f"{bucket.url}/serving", lambda _: True) as draft:
        Path(draft.folder, "1/empty").mkdir(parents=True)
        Path(draft.folder, "1/small").write_text("1")
        Path(draft.folder, "1/large").write_bytes(bytes(LARGE))
        version = draft.publish(f"{draft.folder}/1")
    assert (bucket.read(f"serving/{version}/small"), len(bucket.read(f"serving/{version}/large"))) == (b"1", LARGE)


def answer(code, message, status=403):
    return status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"


@pytest.mark.parametrize(
    ("root", "variables", "message"),
    [
        ("s3://no-such-bucket/root", {}, "There is no bucket no-such-bucket"),
        ("s3://", {}, "names no bucket"),
        ("{}//root", {}, "Write a plain folder"),
        ("{}/root?secret=s3cret", {}, "Write a plain folder"),
        ("s3://a b/root", {}, "no valid S3 URL"),
        ("s3://me:s3cret@bucket/root", {}, "has credentials in it"),
        ("{}/root", {"AWS_SECRET_ACCESS_KEY": "s3cret-but-wrong"}, "does not accept the credentials"),
        ("{}/root", {"AWS_ACCESS_KEY_ID": "AKIDOFNOBODY"}, "does not accept the credentials"),
        ("{}/root", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "There are no credentials"),
        ("{}/root", servers.S3_READER, "may not write to"),
        ("{}/root", {"AWS_ENDPOINT_URL": "127.0.0.1:9"}, "AWS_ENDPOINT_URL is no URL"),
        ("{}/root", {"AWS_PROFILE": "absent"}, "absent"),
    ],
)
def test_a_wrong_root_is_a_short_error(bucket, monkeypatch, root, variables, message):
    bucket.files.check_writable(f"{bucket.url}/root")
    assert bucket.keys() == bucket.unfinished_uploads() == []
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=message) as refusal:
        file_system_for(url := root.format(bucket.url)).check_writable(url)
    assert refusal.value.fix and "s3cret" not in str(refusal.value) and "AKID" not in str(refusal.value)


def test_minio_never_stands_for_amazon(bucket, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with pytest.raises(BadInput, match="Set MINIO_ENDPOINT_URL"):
        cloud_of(Place.at("minio://mlpipeline/root"))  # Making a client sends nothing.


def test_minio_can_have_a_server_and_keys_of_its_own(bucket, relay, monkeypatch):
    bucket.write("x")
    at_minio = bucket.url.replace("s3:", "minio:")
    with contextlib.closing(Relay(f"http://{relay.store}")) as other:
        monkeypatch.setenv("MINIO_ENDPOINT_URL", other.url)
        with pytest.raises(BadInput, match="Set MINIO_ACCESS_KEY and MINIO_SECRET_KEY"):
            exists(f"{at_minio}/x")
        for name, value in zip(("MINIO_ACCESS_KEY", "MINIO_SECRET_KEY"), servers.S3_READER.values(), strict=True):
            monkeypatch.setenv(name, value)
        assert exists(f"{at_minio}/x") and exists(f"{bucket.url}/x")
    for seen, keys in ((other, servers.S3_READER), (relay, servers.S3_WRITER)):
        assert seen.requests and all(keys["AWS_ACCESS_KEY_ID"] in r.headers["authorization"] for r in seen.requests)


def test_over_https_an_upload_has_its_length_unless_the_user_asks_for_checksums(bucket, tmp_path, monkeypatch):
    tls = tmp_path / "certificate", tmp_path / "key"
    subject = ["-subj", "/CN=store", "-addext", "subjectAltName=IP:127.0.0.1", "-out", tls[0], "-keyout", tls[1]]
    subprocess.run([servers.program("openssl"), "req", "-x509", "-nodes", *subject], check=True, capture_output=True)
    with contextlib.closing(Relay(bucket.variables["AWS_ENDPOINT_URL"], tls)) as relay:
        relay.interfere = lambda r: answer("MissingContentLength", "", 411) if "x-amz-trailer" in r.headers else None
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tls[0]))
        push(bucket)
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
        with pytest.raises(BadInput, match="MissingContentLength"):
            cloud_of(place := Place.at(f"{bucket.url}/x")).write(place, b"1")


def test_amazon_still_gets_checksums(bucket, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    client = cloud_of(Place.at("s3://bucket"))._client  # Making a client sends nothing.
    assert client.meta.config.request_checksum_calculation == "when_supported"


def test_a_policy_that_asks_for_encryption_is_quoted_and_can_be_met(bucket, relay, monkeypatch):
    def policy(request):
        is_write = request.query == "uploads" or (request.is_upload and not request.query)
        if is_write and request.headers.get("x-amz-server-side-encryption") != "AES256":
            return answer("AccessDenied", f"An explicit deny for {' '.join(servers.S3_WRITER.values())}, Signature=abc")
        return None

    relay.interfere = policy
    with pytest.raises(BadInput, match="set S3_SERVER_SIDE_ENCRYPTION") as refused:
        push(bucket)
    assert refused.value.cause.endswith('"An explicit deny for *** ***, Signature=***"')
    monkeypatch.setenv("S3_SERVER_SIDE_ENCRYPTION", "AES256")
    push(bucket)

    relay.interfere = lambda request: 200
    monkeypatch.delenv("S3_SERVER_SIDE_ENCRYPTION")
    monkeypatch.setenv("S3_KMS_KEY_ID", "alias/models")
    cloud_of(place := Place.at(f"{bucket.url}/x")).write(place, b"")
    asked = [relay.requests[-1].headers[f"x-amz-server-side-encryption{end}"] for end in ("", "-aws-kms-key-id")]
    assert asked == ["aws:kms", "alias/models"]


@pytest.mark.parametrize(("home_can_be_written", "calls"), [(True, 1), (False, 2)])
def test_processes_share_the_credentials_of_a_role(bucket, tmp_path, home_can_be_written, calls):
    key, secret = servers.S3_ROTATED.values()
    until = (datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(hours=1)).isoformat()
    granted = (
        f"<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{key}</AccessKeyId>"
        f"<SecretAccessKey>{secret}</SecretAccessKey><SessionToken></SessionToken><Expiration>{until}</Expiration>"
        "</Credentials></AssumeRoleResult></AssumeRoleResponse>"
    )
    (tmp_path / "config").write_text(
        "[profile me]\naws_access_key_id = me\naws_secret_access_key = mine\n"
        "[default]\nrole_arn = arn:aws:iam::123456789012:role/tuning\nsource_profile = me\nregion = us-east-1\n"
    )
    home = tmp_path if home_can_be_written else tmp_path / "config"
    program = f"from kubeflow_adapter.files import exists; assert exists({bucket.url!r})"
    with contextlib.closing(Relay("")) as sts:
        sts.interfere = lambda request: (200, granted)
        variables = {"HOME": str(home), "AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_ENDPOINT_URL_STS": sts.url}
        variables |= dict.fromkeys(servers.S3_WRITER, "")
        for _ in range(2):
            subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | variables)
    assert len(sts.requests) == calls
    assert [file.stat().st_mode & 0o077 for file in tmp_path.glob(".aws/cli/cache/*")] == [0] * home_can_be_written
