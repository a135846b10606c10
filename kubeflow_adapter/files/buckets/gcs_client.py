"""Google's client with this machine's credentials, and its errors in the user's words."""

import contextlib
import functools
import http.client
import logging
import os
import re
import warnings
from typing import Any

import google.auth
import google.auth.credentials
import requests
import urllib3
from google.api_core.exceptions import GoogleAPICallError
from google.auth import exceptions as of_login
from google.cloud import storage

from kubeflow_adapter.errors import AdapterError, BadInput, ServiceAway
from kubeflow_adapter.files.buckets.cloud import GCS_AWAY, address_in, quoted
from kubeflow_adapter.files.buckets.place import Place
from kubeflow_adapter.files.system import Denied, Refused

_EMULATOR, _KEY_FILE = "STORAGE_EMULATOR_HOST", "GOOGLE_APPLICATION_CREDENTIALS"
_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)
_LOG_IN = (
    f"Run `gcloud auth application-default login`, or name a key file in {_KEY_FILE}. "
    "For pods, give a --service-account that has Workload Identity."
)
_OF_THE_NETWORK = (
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    ConnectionError,
    of_login.TransportError,
)


class Connection:
    """With no credentials it is anonymous, which is enough for public data and for an emulator."""

    def __init__(self) -> None:
        self._emulator = os.environ.get(_EMULATOR)
        if self._emulator and not re.match(r"https?://[^/\s]", self._emulator):
            raise BadInput(f"{_EMULATOR} is no URL", fix="Write it as http://HOST:PORT.")
        found = None if self._emulator else _found(os.environ.get(_KEY_FILE), os.environ.get("CLOUDSDK_CONFIG"))
        self._tokens = found and _Tokens(found)
        try:
            self.client = storage.Client(None, self._tokens or google.auth.credentials.AnonymousCredentials())
        except (ValueError, of_login.GoogleAuthError) as error:
            raise BadInput(f"Cannot reach gs://: {error}", fix="Check the GOOGLE_* variables.") from None
        # For its traces, a newer client asks about each bucket in a thread that outlives the call. That would be in
        # the way of a fork, and its connection would be taken for the step's.
        self.client._bucket_metadata_cache = None
        self._address = address_in(self.client.api_endpoint)

    def explained(self, error: Exception, place: Place, action: str) -> AdapterError | None:
        """Google's own texts are left out, since they may have the URL of an upload, which grants access."""
        fix = f"Check {_EMULATOR}, and that it is up." if self._emulator else "Check the network, and try again."
        away = ServiceAway(f"{GCS_AWAY} at {self._address}, for {place}", fix=fix)
        if isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE" in str(error):
            fix = "Name its authority in REQUESTS_CA_BUNDLE."
            return BadInput(f"The certificate of {self._address} is not trusted", fix=fix)
        # The two lines of the client each have a class of their own for a wrong checksum.
        if isinstance(error, _OF_THE_NETWORK) or type(error).__name__ == "DataCorruption":
            return away
        if isinstance(error, of_login.GoogleAuthError):
            is_away = error.retryable or isinstance(error.__cause__, of_login.TransportError)
            return away if is_away else self._not_accepted(place)
        if not isinstance(error, GoogleAPICallError):
            return None
        status = int(error.code or 0)
        if status in (408, 429) or status >= 500:
            return away
        refusal = self._refusal(status, error, place, action)
        refusal.code = str(status)
        return refusal

    def _refusal(self, status: int, error: Any, place: Place, action: str) -> Refused:
        said = ""
        with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
            said = quoted(error.response.json()["error"]["message"], [self._tokens and self._tokens.token])
        if status == 401 or (status == 403 and not (self._tokens or self._emulator)):
            return self._not_accepted(place)
        if status == 403:
            fix = "Give their account the role Storage Object User on the bucket."
            return Denied(f"The credentials may not {action} {place}{said}", fix=fix)
        if status == 404 and action == "list":
            return Refused(f"There is no bucket {place.bucket} at {self._address}", fix="Check its name, or create it.")
        return Refused(f"{self._address} refused to {action} {place} ({status}){said}", fix="Check the URL.")

    def _not_accepted(self, place: Place) -> Denied:
        if self._tokens:
            return Denied(f"Google does not accept the credentials for {place}", fix=_LOG_IN)
        fix = f"None are sent while {_EMULATOR} is set. Unset it." if self._emulator else _LOG_IN
        return Denied(f"There are no credentials for {place}", fix=fix)


class _Tokens(google.auth.credentials.Credentials):
    """Only the tokens of some credentials. Those of a service account would also make requests in a thread."""

    def __init__(self, found: Any) -> None:
        super().__init__()
        self._found, self.token, self.expiry = found, found.token, found.expiry

    def refresh(self, request: Any) -> None:
        self._found.refresh(request)
        self.token, self.expiry = self._found.token, self._found.expiry

    @property
    def quota_project_id(self) -> str | None:
        return self._found.quota_project_id

    @property
    def universe_domain(self) -> str:
        return self._found.universe_domain


@functools.lru_cache(maxsize=1)
def _found(key_file: str | None, _folder_of_gcloud: str | None) -> Any:
    """The search can take seconds. What it finds holds no connection, so a forked process can keep it."""
    logger = logging.getLogger("google.auth")
    level = logger.level
    logger.setLevel(logging.ERROR)  # It warns of a missing project, which we do not need.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return google.auth.default(_SCOPES)[0]
    except (of_login.GoogleAuthError, OSError, ValueError):
        if not key_file:
            return None
    finally:
        logger.setLevel(level)
    # Its error would quote the variable, which may hold the key itself by mistake.
    raise Denied(f"{_KEY_FILE} does not name a file of Google credentials", fix="Set it to the path of one.")
