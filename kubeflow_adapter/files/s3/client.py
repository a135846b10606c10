"""This process's client for a bucket, its patience with an outage, and its errors in the user's words."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from kubeflow_adapter.errors import AdapterError, BadInput, ServiceAway
from kubeflow_adapter.files.system import Refused
from kubeflow_adapter.retrying import patiently

PATIENCE_VARIABLE = "KUBEFLOW_ADAPTER_S3_PATIENCE"
AWAY = "The S3 store does not answer"
CONNECTIONS = 16

_KEYS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_WRONG_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken", "InvalidClientTokenId")
_WRONG_REGION = ("AuthorizationHeaderMalformed", "PermanentRedirect", "IllegalLocationConstraintException")
_BUSY = ("SlowDown", "RequestTimeout", "Throttling", "ConditionalRequestConflict", "429")

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class S3Path:
    """An object or a folder. Its key has no slash at the end, and is empty for the whole bucket."""

    scheme: str
    bucket: str
    key: str

    @classmethod
    def at(cls, url: str) -> "S3Path":
        scheme, _, rest = url.partition("://")
        bucket, _, key = rest.partition("/")
        if "@" in bucket:  # The message must not repeat it.
            raise BadInput(f"A URL at {scheme}:// has credentials in it", fix=f"Put them in {_KEYS}.")
        if not bucket or ":" in bucket:
            fix = f"Write {scheme}://BUCKET/FOLDER, and put a server's address in AWS_ENDPOINT_URL."
            raise BadInput(f"{url} names no bucket", fix=fix)
        return cls(scheme, bucket, key.rstrip("/"))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.scheme, self.bucket, self.prefix + name) if name else self

    def check_plain(self) -> None:
        """For a folder to write to. Stores differ in what they make of these keys, and no local path mirrors them."""
        if "?" in self.key or (self.key and not {"", ".", ".."}.isdisjoint(self.key.split("/"))):
            fix = "Write a plain folder, and give settings as AWS_* variables."
            raise BadInput(f"{str(self).partition('?')[0]} has '//', '.', '..' or a query in it", fix=fix)

    @property
    def prefix(self) -> str:
        """What the keys within this folder start with."""
        return f"{self.key}/" if self.key else ""


def request(place: S3Path, operation: str, *, patient: bool = True, **arguments: Any) -> Any:
    """Call one method of boto3's client on the place's bucket."""
    return attempt(place, lambda client: getattr(client, operation)(Bucket=place.bucket, **arguments), patient)


def attempt(place: S3Path, work: Callable[[Any], Answer], patient: bool = True) -> Answer:
    """Do some work with the client, and do it again for as long as an outage may be brief.

    Raises:
        ServiceAway: The outage has lasted too long. Unless it is `patient`, that is after a few seconds.
        BadInput: The request was refused, or could not be made with these settings.
    """
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    client = client_for(place)

    def once() -> Answer:
        try:
            return work(client)
        except (BotoCoreError, ClientError, Boto3Error) as error:
            explained = _explained(error, place, _address(client))
        raise explained  # Outside the handler, so that no traceback shows the server's own message.

    with contextlib.suppress(ServiceAway):  # The patience begins after this, since a large transfer may take long.
        return once()
    seconds = _patience() if patient else min(_patience(), 4)
    return patiently(once, lambda error: isinstance(error, ServiceAway), seconds, pauses=(0.15, 2))


def client_for(place: S3Path) -> Any:
    from botocore.exceptions import BotoCoreError, ClientError

    settings = tuple(sorted((name, os.environ[name]) for name in os.environ if name.startswith("AWS_")))
    try:
        client = _client(settings)
    except (BotoCoreError, ClientError, ValueError) as error:
        cause = "AWS_ENDPOINT_URL is no URL" if isinstance(error, ValueError) and "endpoint" in str(error) else error
        raise BadInput(f"Cannot reach {place}: {cause}", fix="Check the AWS_* variables, and ~/.aws.") from None
    if place.scheme == "minio" and _address(client).endswith((".amazonaws.com", ".amazonaws.com.cn")):
        fix = "Set AWS_ENDPOINT_URL. Inside a cluster, KFP's own store is at http://seaweedfs.kubeflow:9000."
        raise BadInput(f"Nothing says which server has {place}", fix=fix)
    return client


@functools.lru_cache(maxsize=1)
def _client(_settings: object) -> Any:
    """boto3 reads the variables itself. They are passed so that other values get another client."""
    import boto3.session
    import botocore.config
    import botocore.session

    if logging.getLogger("botocore").level == logging.NOTSET:  # Its debug log has each request's signed headers.
        logging.getLogger("botocore").setLevel(logging.WARNING)
    session = botocore.session.get_session()
    session.register_component("data_loader", _models())
    retries: Any = {"mode": "standard", "total_max_attempts": 2}
    config = botocore.config.Config(connect_timeout=10, retries=retries, max_pool_connections=4 * CONNECTIONS)
    return boto3.session.Session(botocore_session=session).client("s3", config=config)


os.register_at_fork(after_in_child=_client.cache_clear)  # Two processes must never share a connection.


@functools.cache
def _models() -> Any:
    """Reading these is most of the cost of a client. They are plain data, so a forked process can keep them."""
    import botocore.loaders

    return botocore.loaders.create_loader()


def _address(client: Any) -> str:
    parts = urlsplit(client.meta.endpoint_url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _patience() -> float:
    try:
        return float(os.environ.get(PATIENCE_VARIABLE) or 120)
    except ValueError:
        raise BadInput(f"{PATIENCE_VARIABLE} is not a number", fix="Give it in seconds.") from None


def _explained(error: BaseException, place: S3Path, address: str) -> AdapterError:
    """The server's own message is left out, because some servers quote the request's credentials in it."""
    from boto3 import exceptions as transfers
    from botocore import exceptions

    if isinstance(error, transfers.S3UploadFailedError) and error.__context__:
        error = error.__context__
    away = ServiceAway(f"{AWAY} at {address}, for {place}", fix="Check AWS_ENDPOINT_URL, and that the store is up.")
    if isinstance(error, exceptions.SSLError) and "CERTIFICATE" in str(error):
        return BadInput(f"The certificate of {address} is not trusted", fix="Name its authority in AWS_CA_BUNDLE.")
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.IncompleteReadError):
        return away
    if isinstance(error, transfers.RetriesExceededError):
        return away
    if isinstance(error, exceptions.NoCredentialsError):
        fix = f"Set {_KEYS}, or AWS_PROFILE. For pods, give them with --secret."
        return BadInput(f"There are no credentials for {place}", fix=fix)
    if isinstance(error, exceptions.ParamValidationError):
        return BadInput(f"{place} is no valid S3 URL", fix="Check the name of its bucket.")
    if not isinstance(error, exceptions.ClientError):
        return BadInput(f"Cannot reach {place}: {error}", fix="Check the AWS_* variables, and ~/.aws.")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    code = str(error.response.get("Error", {}).get("Code") or status)
    if code in _BUSY or (status >= 500 and status != 501):
        return away
    refusal = _refusal(code, error.operation_name, place, address)
    refusal.code = code
    return refusal


def _refusal(code: str, operation: str, place: S3Path, address: str) -> Refused:
    if code in ("NoSuchBucket", "InvalidBucketName"):
        fix = "Check its name and AWS_ENDPOINT_URL, or create it."
        return Refused(f"There is no bucket {place.bucket} at {address}", fix=fix)
    if code in _WRONG_KEYS:
        return Refused(f"{address} does not accept the credentials for {place} ({code})", fix=f"Check {_KEYS}.")
    if code in _WRONG_REGION:
        return Refused(f"The bucket {place.bucket} is in another region ({code})", fix="Set AWS_DEFAULT_REGION.")
    if code in ("AccessDenied", "403"):
        action = {"Li": "list", "Ge": "read", "He": "read", "De": "delete"}.get(operation[:2], "write to")
        return Refused(f"The credentials may not {action} {place}", fix=f"Check {_KEYS}, and the bucket's policy.")
    fix = "Check the URL, and AWS_ENDPOINT_URL."
    return Refused(f"{address} refused {operation} for {place} ({code})", fix=fix)
