"""Real servers for tests, each on loopback and in a folder of its own."""

import contextlib
import glob
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import requests

from tests.support.zygote import eventually

REPOSITORY = Path(__file__).parents[2]
METADATA_SERVER = Path(__file__).with_name("metadata_server.py")


def program(name):
    """A missing program skips its tests on a user's machine, and fails them in CI."""
    folders = [os.environ["PATH"], "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    return missing(f"{name} is not installed")


def peer(name):
    """The Python of an environment that `make test` sets up beside ours: base, gcs, kfp, katib, mlflow or mlmd."""
    python = REPOSITORY / ".venv-peers" / name / "bin" / "python"
    return str(python) if python.exists() else missing(f"{python} is missing; `make test` makes it")


def missing(cause):
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(cause)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    def __init__(self, command, port, **options):
        self._command, self.port, self._options = command, port, options
        self.start()

    def start(self):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(self._command, stdout=self._log, stderr=self._log, **self._options)
        eventually(lambda: self.process.poll() is not None or self.port is None or is_open(self.port))
        assert self.process.poll() is None, (self._log.seek(0), self._log.read())

    def stop(self, number=9):
        self.process.send_signal(number)
        self.process.wait()
        self._log.close()


def certificate_in(folder):
    """A key, and its own certificate for 127.0.0.1."""
    key, certificate = Path(folder, "key.pem"), Path(folder, "certificate.pem")
    subject = ["-subj", "/CN=store", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    making = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject]
    subprocess.run(making, check=True, capture_output=True)
    return key, certificate


@contextlib.contextmanager
def mysql_8():
    """MySQL itself, which takes no connection without TLS. Only its root logs in as ML Metadata's client can."""
    found = filter(None, (shutil.which("mysqld", path=folder) for folder in os.get_exec_path()))
    daemon = next((path for path in found if b"Ver 8." in subprocess.check_output([path, "--version"])), None)
    daemon, port = daemon or missing("MySQL 8 is not installed"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        common = [daemon, "--no-defaults", f"--datadir={folder}/data", *["--user=root"] * (os.geteuid() == 0)]
        common += ["--innodb-flush-method=nosync", "--innodb-flush-log-at-trx-commit=2", "--skip-log-bin"]
        subprocess.run([*common, "--initialize-insecure"], check=True, capture_output=True)
        key, certificate = certificate_in(folder)
        Path(folder, "root.sql").write_text("ALTER USER root@localhost IDENTIFIED WITH mysql_native_password BY '';")
        options = [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket", "--mysqlx=OFF"]
        options += ["--require-secure-transport=ON", f"--ssl-key={key}", f"--ssl-cert={certificate}"]
        server = Server([*common, *options, "--loose-mysql-native-password=ON", f"--init-file={folder}/root.sql"], port)
        server.certificate = certificate
        try:
            yield server, f"mysql://root@127.0.0.1:{port}"
        finally:
            server.stop()


@contextlib.contextmanager
def mysql():
    """It is MariaDB."""
    install, daemon, port = program("mariadb-install-db"), program("mariadbd"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        common = ["--no-defaults", f"--datadir={folder}", *["--user=root"] * (os.geteuid() == 0)]
        subprocess.run([install, *common, "--auth-root-authentication-method=normal"], check=True, capture_output=True)
        options = [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket"]
        server = Server([daemon, *common, *options, "--innodb-flush-log-at-trx-commit=2"], port)
        try:
            yield server, f"mysql://root@127.0.0.1:{port}"
        finally:
            server.stop()


@contextlib.contextmanager
def postgresql():
    """Its superuser needs neither TLS nor a password. Any other user needs both, and may not enter `postgres`."""
    initdb, daemon, port = program("initdb"), program("postgres"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        owner = {"user": "postgres", "cwd": "/"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        if owner:
            shutil.chown(folder, "postgres")
        setup = [initdb, "-A", "trust", "-E", "UTF8", "-U", "postgres", "--no-sync", "-D", folder]
        subprocess.run(setup, check=True, capture_output=True, **owner)
        rules = ["local all postgres trust", "host all postgres all trust", "host postgres all all reject"]
        Path(folder, "pg_hba.conf").write_text("\n".join([*rules, "hostssl all all all scram-sha-256"]))
        key, certificate = certificate_in(folder)
        if owner:
            shutil.chown(key, "postgres")
        options = ["-p", str(port), "-h", "127.0.0.1", "-k", folder, "-F", "-l"]
        options += [f"--ssl-key-file={key}", f"--ssl-cert-file={certificate}"]
        server = Server([daemon, "-D", folder, *options], port, **owner)
        server.certificate, server.folder = certificate, folder
        ready = [program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)]
        eventually(lambda: subprocess.run(ready).returncode == 0)
        try:
            yield server, f"postgresql://postgres@127.0.0.1:{port}"
        finally:
            server.stop(3)


@contextlib.contextmanager
def grpc_store(path, python=sys.executable, tls=()):
    """`python` decides the version of ML Metadata. `tls` is a key file and its certificate file."""
    port = free_port()
    server = Server([python, METADATA_SERVER, f"127.0.0.1:{port}", path, *tls], port)
    try:
        yield server, f"{'grpcs' if tls else 'grpc'}://127.0.0.1:{port}"
    finally:
        server.stop()


MLFLOW_OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


@contextlib.contextmanager
def mlflow():
    """The application that `mlflow server` runs, on SQLite. That command would leave its workers behind a kill."""
    python, port = peer("mlflow"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        variables = MLFLOW_OFFLINE | {
            "HOME": folder,
            "TMPDIR": folder,
            "NO_GCE_CHECK": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{folder}/mlflow.db",
            "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
            "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
            "_MLFLOW_SERVER_ARTIFACT_DESTINATION": f"{folder}/artifacts",
        }
        # With a lifespan, it would begin by removing the Docker containers that another MLflow server left.
        options = ["--host=127.0.0.1", f"--port={port}", "--workers=1", "--lifespan=off"]
        command = [python, "-m", "uvicorn", *options, "mlflow.server.fastapi_app:app"]
        server, url = Server(command, port, cwd=folder, env=variables), f"http://127.0.0.1:{port}"
        try:
            # The first request makes the tables, which takes seconds.
            requests.get(f"{url}/api/2.0/mlflow/experiments/get?experiment_id=0", timeout=120).raise_for_status()
            yield server, url
        finally:
            server.stop()


S3_WRITER = {"AWS_ACCESS_KEY_ID": "AKIDOFTHEWRITER00001", "AWS_SECRET_ACCESS_KEY": "s3cret-of-the-writer"}
S3_ROTATED = {"AWS_ACCESS_KEY_ID": "AKIDOFTHEWRITER00002", "AWS_SECRET_ACCESS_KEY": "s3cret-after-rotation"}
S3_READER = {"AWS_ACCESS_KEY_ID": "AKIDOFTHEREADER00001", "AWS_SECRET_ACCESS_KEY": "s3cret-of-the-reader"}


@contextlib.contextmanager
def seaweedfs():
    """The S3 store that KFP comes with. It knows the three pairs of keys above, and takes 15 s to accept a write."""
    weed, ports = program("weed"), set()
    listeners = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    while len(ports) < len(listeners):
        ports.add(free_port())
    ports = dict(zip(listeners, ports, strict=True))
    users = [(["Admin"], S3_WRITER), (["Admin"], S3_ROTATED), (["Read", "List"], S3_READER)]
    identities = [
        {"name": name, "actions": actions, "credentials": [{"accessKey": name, "secretKey": secret}]}
        for actions, keys in users
        for name, secret in [keys.values()]
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s3.json").write_text(json.dumps({"identities": identities}))
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 1000,  # Each bucket takes volumes of its own.
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": f"{folder}/filer.sock",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.config": f"{folder}/s3.json",
            "s3.port.iceberg": 0,
        }
        command = [weed, f"-logdir={folder}", "server", "-s3", *(f"-{n}={value}" for n, value in options.items())]
        server = Server(command, ports["s3.port"], cwd=folder, env={"HOME": folder})
        try:
            yield server, f"http://127.0.0.1:{server.port}"
        finally:
            server.stop()
            for name, port in ports.items():  # No option moves these into the folder.
                Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)
