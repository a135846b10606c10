"""A URL in a bucket, as text. Nothing here opens one."""

from dataclasses import dataclass, replace

from kubeflow_adapter.errors import BadInput

# For each scheme, the variables that have what a URL must not: the credentials, and the server's address.
_VARIABLES = {
    "s3": ("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL_S3"),
    "minio": ("MINIO_ACCESS_KEY and MINIO_SECRET_KEY", "MINIO_ENDPOINT_URL"),
    "gs": ("the file that GOOGLE_APPLICATION_CREDENTIALS names", "STORAGE_EMULATOR_HOST"),
}


@dataclass(frozen=True)
class Place:
    """An object or a folder. Its key is empty for the whole bucket, and ends in a slash only for a folder's marker."""

    scheme: str
    bucket: str
    key: str

    @classmethod
    def at(cls, url: str) -> "Place":
        scheme, _, rest = url.partition("://")
        (bucket, _, key), (credentials, address) = rest.partition("/"), _VARIABLES[scheme]
        if "@" in bucket:  # The message must not repeat it.
            raise BadInput(f"A URL at {scheme}:// has credentials in it", fix=f"Put them in {credentials}.")
        if not bucket or ":" in bucket:
            fix = f"Write {scheme}://BUCKET/FOLDER, and put a server's address in {address}."
            raise BadInput(f"{url} names no bucket", fix=fix)
        return cls(scheme, bucket, key.rstrip("/"))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "Place":
        return self.with_key(self.prefix + name) if name else self

    def with_key(self, key: str) -> "Place":
        return replace(self, key=key)

    def check_plain(self) -> None:
        """For a folder to write to. Stores differ in what they make of these keys, and no local path mirrors them."""
        if "?" in self.key or (self.key and not {"", ".", ".."}.isdisjoint(self.key.split("/"))):
            fix = "Write a plain folder, and give settings as variables."
            raise BadInput(f"{str(self).partition('?')[0]} has '//', '.', '..' or a query in it", fix=fix)

    @property
    def prefix(self) -> str:
        """What the keys within this folder start with."""
        return f"{self.key}/" if self.key else ""
