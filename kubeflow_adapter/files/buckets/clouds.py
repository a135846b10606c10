"""This process's `Cloud` for a URL. Only here is a cloud's library first imported, and only when it is needed."""

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from kubeflow_adapter.errors import needing
from kubeflow_adapter.files.buckets.cloud import Cloud
from kubeflow_adapter.files.buckets.place import Place

_SETTINGS = ("AWS_", "S3_", "MINIO_", "GOOGLE_", "CLOUDSDK_", "STORAGE_EMULATOR_HOST", "API_ENDPOINT_OVERRIDE")


def cloud_of(place: Place) -> Cloud:
    settings = tuple(sorted((name, os.environ[name]) for name in os.environ if name.startswith(_SETTINGS)))
    return _cloud(place.scheme, settings)


def for_each(place: Place, names: Iterable[str], work: Callable[[Cloud, str], object]) -> None:
    """Several at a time. Each has its own patience, so an outage undoes none that is done. No thread outlives this."""
    cloud = cloud_of(place)
    pool = ThreadPoolExecutor(cloud.connections)
    try:
        list(pool.map(functools.partial(work, cloud), names))
    finally:
        pool.shutdown(cancel_futures=True)


@functools.lru_cache(maxsize=3)
def _cloud(scheme: str, _settings: object) -> Cloud:
    """The libraries read the variables themselves. They are passed so that other values get another client."""
    if scheme == "gs":
        from kubeflow_adapter.files.buckets.gcs import Gcs

        return Gcs()
    with needing("s3", f"Reaching {scheme}://"):
        from kubeflow_adapter.files.buckets.s3 import S3

    return S3(scheme)


os.register_at_fork(after_in_child=_cloud.cache_clear)  # Two processes must never share a connection.
