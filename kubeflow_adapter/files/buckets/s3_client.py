"""boto3's client, set up to suit other people's stores, and its errors in the user's words."""

import contextlib
import functools
import logging
import os
from typing import Any

import boto3.session
import botocore.config
import botocore.credentials
import botocore.loaders
import botocore.session
from boto3 import exceptions as transfers
from botocore import exceptions

from kubeflow_adapter.errors import AdapterError, BadInput, ServiceAway
from kubeflow_adapter.files.buckets.cloud import S3_AWAY, address_in, quoted
from kubeflow_adapter.files.buckets.place import Place
from kubeflow_adapter.files.system import Denied, Refused

CONNECTIONS = 16

_MINIO_ENDPOINT, _MINIO_KEYS = "MINIO_ENDPOINT_URL", ("MINIO_ACCESS_KEY", "MINIO_SECRET_KEY")
_ENCRYPTION = {"ServerSideEncryption": "S3_SERVER_SIDE_ENCRYPTION", "SSEKMSKeyId": "S3_KMS_KEY_ID"}
_CHECKSUMS = ("request_checksum_calculation", "response_checksum_validation")
_WRONG_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken", "InvalidClientTokenId")
_WRONG_REGION = ("AuthorizationHeaderMalformed", "PermanentRedirect", "IllegalLocationConstraintException")
_BUSY = ("SlowDown", "RequestTimeout", "Throttling", "ConditionalRequestConflict", "429")
_CHECK_SETTINGS = "Check the AWS_* variables, and ~/.aws."


class Connection:
    """To the server of s3:// or of minio://. They are one, unless the latter has an address of its own."""

    def __init__(self, scheme: str) -> None:
        own = os.environ.get(_MINIO_ENDPOINT) if scheme == "minio" else None
        is_broad = os.environ.get("AWS_ENDPOINT_URL") and not os.environ.get("AWS_ENDPOINT_URL_S3")
        self._endpoint = _MINIO_ENDPOINT if own else "AWS_ENDPOINT_URL" if is_broad else "AWS_ENDPOINT_URL_S3"
        self._keys = " and ".join(_MINIO_KEYS if own else ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
        if own and not all(map(os.environ.get, _MINIO_KEYS)):  # Amazon's are not for this server to see.
            raise self._no_credentials("minio://")
        try:
            self._session = _session()
            if own:
                self._session.set_credentials(*map(os.environ.__getitem__, _MINIO_KEYS))
            self.client = _client(self._session, own)
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            cause = (
                f"{self._endpoint} is no URL" if isinstance(error, ValueError) and "endpoint" in str(error) else error
            )
            raise BadInput(f"Cannot reach {scheme}://: {cause}", fix=_CHECK_SETTINGS) from None
        if scheme == "minio" and _is_amazon(self.client):
            fix = (
                f"Set {_MINIO_ENDPOINT}, {' and '.join(_MINIO_KEYS)}. "
                "Inside a cluster, KFP's own store is at http://seaweedfs.kubeflow:9000."
            )
            raise BadInput("Nothing says which server minio:// is", fix=fix)
        if not own:
            _ask_for_encryption(self.client)
        self._address = address_in(self.client.meta.endpoint_url)

    def explained(self, error: BaseException, place: Place, action: str) -> AdapterError | None:
        if not isinstance(error, exceptions.BotoCoreError | exceptions.ClientError | transfers.Boto3Error):
            return None
        if isinstance(error, transfers.S3UploadFailedError) and error.__context__:
            error = error.__context__
        fix = f"Check {self._endpoint}, and that the store is up."
        away = ServiceAway(f"{S3_AWAY} at {self._address}, for {place}", fix=fix)
        if isinstance(error, exceptions.SSLError) and "CERTIFICATE" in str(error):
            fix = "Name its authority in AWS_CA_BUNDLE."
            return BadInput(f"The certificate of {self._address} is not trusted", fix=fix)
        if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.IncompleteReadError):
            return away
        if isinstance(error, transfers.RetriesExceededError):
            return away
        if isinstance(error, exceptions.NoCredentialsError):
            return self._no_credentials(place)
        if isinstance(error, exceptions.ParamValidationError):
            return BadInput(f"{place} is no valid S3 URL", fix="Check the name of its bucket.")
        if not isinstance(error, exceptions.ClientError):
            return BadInput(f"Cannot reach {place}: {error}", fix=_CHECK_SETTINGS)
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = str(error.response.get("Error", {}).get("Code") or status)
        if code in _BUSY or (status >= 500 and status != 501):
            return away
        refusal = self._refusal(code, error, place, action)
        refusal.code = code
        return refusal

    def _refusal(self, code: str, error: Any, place: Place, action: str) -> Refused:
        if code in ("NoSuchBucket", "InvalidBucketName"):
            fix = f"Check its name and {self._endpoint}, or create it."
            return Refused(f"There is no bucket {place.bucket} at {self._address}", fix=fix)
        if code in _WRONG_KEYS:
            cause = f"{self._address} does not accept the credentials for {place} ({code})"
            return Denied(cause, fix=f"Check {self._keys}.")
        if code in _WRONG_REGION:
            return Refused(f"The bucket {place.bucket} is in another region ({code})", fix="Set AWS_DEFAULT_REGION.")
        said = quoted(error.response.get("Error", {}).get("Message"), self._secrets(error.operation_name))
        if code in ("AccessDenied", "403"):
            fix = f"Check {self._keys}, and the bucket's policy."
            if action == "write to" and self._endpoint != _MINIO_ENDPOINT:
                fix += f" If that asks for encryption, set {_ENCRYPTION['ServerSideEncryption']}."
            return Denied(f"The credentials may not {action} {place}{said}", fix=fix)
        cause = f"{self._address} refused {error.operation_name} for {place} ({code}){said}"
        return Refused(cause, fix=f"Check the URL, and {self._endpoint}.")

    def _secrets(self, operation: str) -> list[str | None]:
        if operation.startswith("AssumeRole"):  # There are none yet, and a look would ask for them again.
            return []
        with contextlib.suppress(exceptions.BotoCoreError, exceptions.ClientError):
            if found := self._session.get_credentials():
                return list(found.get_frozen_credentials()[:3])
        return []

    def _no_credentials(self, place: object) -> Denied:
        profile = "" if self._endpoint == _MINIO_ENDPOINT else ", or AWS_PROFILE"
        fix = f"Set {self._keys}{profile}. For pods, give them with --secret."
        return Denied(f"There are no credentials for {place}", fix=fix)


class _Roles(dict[str, Any]):
    """The credentials of assumed roles, kept where Amazon's own command keeps them.

    Each trial and step is a process, and would otherwise ask STS again, and the user for an MFA code. In a home that
    cannot be written they last as long as the process.
    """

    def __init__(self) -> None:
        super().__init__()
        self._files = botocore.credentials.JSONFileCache(os.path.expanduser("~/.aws/cli/cache"))

    def __contains__(self, name: object) -> bool:
        with contextlib.suppress(KeyError, OSError):
            super().__setitem__(str(name), self._files[name])
        return super().__contains__(name)

    def __setitem__(self, name: str, credentials: Any) -> None:
        super().__setitem__(name, credentials)
        with contextlib.suppress(OSError):
            self._files[name] = credentials


def _session() -> Any:
    if logging.getLogger("botocore").level == logging.NOTSET:  # Its debug log has each request's signed headers.
        logging.getLogger("botocore").setLevel(logging.WARNING)
    session = botocore.session.get_session()
    session.register_component("data_loader", _models())
    resolver = botocore.credentials.create_credential_resolver(session, _Roles())
    session.register_component("credential_provider", resolver)
    return session


def _client(session: Any, endpoint: str | None) -> Any:
    def made(**options: Any) -> Any:
        retries: Any = {"mode": "standard", "total_max_attempts": 2}
        options |= {"connect_timeout": 10, "retries": retries, "max_pool_connections": 4 * CONNECTIONS}
        return maker.client("s3", endpoint_url=endpoint, config=botocore.config.Config(**options))

    maker, profile = boto3.session.Session(botocore_session=session), session.get_scoped_config()
    # Over HTTPS, boto3 sends a checksum after the body, and no length. Many other stores refuse that.
    unset = [name for name in _CHECKSUMS if not (name in profile or os.environ.get(f"AWS_{name.upper()}"))]
    client = made(**dict.fromkeys(unset, "when_required"))
    return made() if _is_amazon(client) else client  # There, a bucket with Object Lock needs the checksum.


def _ask_for_encryption(client: Any) -> None:
    """A bucket's policy may deny each write that does not, and boto3 has no setting for it."""
    given = {argument: os.environ[name] for argument, name in _ENCRYPTION.items() if os.environ.get(name)}
    if "SSEKMSKeyId" in given:
        given.setdefault("ServerSideEncryption", "aws:kms")
    for operation in ("PutObject", "CreateMultipartUpload", "CopyObject"):
        client.meta.events.register(f"before-parameter-build.s3.{operation}", lambda params, **_: params.update(given))


def _is_amazon(client: Any) -> bool:
    return address_in(client.meta.endpoint_url).endswith((".amazonaws.com", ".amazonaws.com.cn"))


@functools.cache
def _models() -> Any:
    """Reading these is most of the cost of a client. They are plain data, so a forked process can keep them."""
    return botocore.loaders.create_loader()
