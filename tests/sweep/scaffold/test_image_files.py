"""The files that `init` writes for the image. Nothing here builds one."""

import importlib.metadata
import re
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from kubeflow_adapter.code_digest.libraries import ENGINE
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.sweep.scaffold import image, init
from tests.support.workspace import TOY

pytestmark = pytest.mark.thorough

IMAGE_FILES = ["Dockerfile", "image-requirements.txt", ".dockerignore"]


def lines_of(text):
    """The lines that a builder reads: without comments, and with continued lines joined."""
    return [line for line in text.replace("\\\n", " ").splitlines() if line and not line.startswith("#")]


def written_into(folder, name):
    init(folder, "tiny")
    return lines_of((folder / name).read_text())


def own_patterns(text):
    """The lines of an ignore file that are not the same for every project."""
    always = lines_of(image.files_for(Path("/absent"), image.Footprint(), keep_dockerfile=False)[".dockerignore"])
    return [line for line in lines_of(text) if line not in always]


def ignored_after_init(workspace, *arguments, folder=".", **variables):
    options = [word for argument in arguments for word in ("--arg", argument)]
    workspace.cli("init", folder, "--from", TOY, *options, **variables)
    return own_patterns((workspace / folder / ".dockerignore").read_text())


def with_journals(name):
    return [name, f"{name}-journal", f"{name}-shm", f"{name}-wal"]


@pytest.fixture
def project(toy):
    (toy / "experiment.yaml").unlink()
    return toy


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Hides the real libraries' metadata, and gives a function that installs made-up metadata."""
    installed = {}

    def find(name):
        if name not in installed:
            raise importlib.metadata.PackageNotFoundError(name)
        return importlib.metadata.Distribution.at(installed[name])

    def add(name, version, *requires):
        installed[name] = tmp_path / f"{name}.dist-info"
        installed[name].mkdir()
        fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
        (installed[name] / "METADATA").write_text("\n".join(fields))

    monkeypatch.setattr(importlib.metadata, "distribution", find)
    return add


def test_the_last_stage_has_no_compiler_and_a_numeric_user(tmp_path):
    lines = written_into(tmp_path, "Dockerfile")
    starts = [position for position, line in enumerate(lines) if line.startswith("FROM")]
    base = f"python:{sys.version_info.major}.{sys.version_info.minor}-slim-trixie"
    assert {lines[position].split()[1] for position in starts} == {base}
    assert "g++" in " ".join(lines[: starts[1]])
    assert not re.search(r"apt-get|g\+\+|PYTHON_VERSION", " ".join(lines[starts[-1] :]))
    assert lines[-1] == "USER 1000"


def test_the_libraries_depend_on_neither_the_code_nor_the_wheel(tmp_path):
    copies = [line for line in written_into(tmp_path, "Dockerfile") if line.startswith("COPY")]
    assert copies == [
        "COPY image-requirements.txt /",
        "COPY . /app",
        "COPY --from=libraries /opt/venv /opt/venv",
        "COPY wheels /wheels",
        "COPY --from=code /app /app",
    ]


def test_the_dockerfile_opens_with_the_build_commands(tmp_path):
    init(tmp_path, "tiny")
    wheel, build = (tmp_path / "Dockerfile").read_text().splitlines()[1:3]
    assert "pip wheel --no-deps --wheel-dir wheels " in wheel
    assert "docker build " in build


def test_the_real_libraries_are_pinned_as_installed(tmp_path):
    pins = {pin.name: str(pin.specifier) for pin in map(Requirement, written_into(tmp_path, "image-requirements.txt"))}
    assert pins == {name: f"=={importlib.metadata.version(name)}" for name in pins}
    assert {"tfx", "pyfarmhash", "optuna", "pip", "setuptools", "wheel", *ENGINE} <= set(pins)
    assert not {"kubeflow-adapter", "pytest", "ruff"} & set(pins)


def test_the_light_image_has_neither_tfx_nor_a_compiler(tmp_path):
    files = image.files_for(tmp_path, image.Footprint(), keep_dockerfile=False, light=True)
    pins = {pin.name: str(pin.specifier) for pin in map(Requirement, lines_of(files["image-requirements.txt"]))}
    assert pins["kfp"] == f"=={importlib.metadata.version('kfp')}"
    assert not {"tfx", "tensorflow", "apache-beam", "scipy", "scikit-learn", "plotly"} & set(pins)
    assert {"ml-metadata", "boto3", "psycopg-binary", "kfp-kubernetes"} <= set(pins)
    lines = lines_of(files["Dockerfile"])
    assert not re.search(r"apt-get|g\+\+|PYTHON_VERSION", " ".join(lines))
    assert lines[-1] == "USER 1000"


def test_requirements_follow_extras_and_cycles_as_they_are_on_linux(tmp_path, install):
    install("kubeflow-adapter", "1", "beam", 'tfx>=1; extra == "tfx"', 'docs; extra == "docs"')
    install("tfx", "1.21.0", "beam[gcp]", 'appnope; sys_platform == "darwin"', 'jeepney>=1; sys_platform == "linux"')
    install("beam", "2.0+cpu", "tfx", 'cloud; extra == "gcp"', 'boto; extra == "aws"', "jeepney[io]<3")
    for name in ("cloud", "appnope", "boto", "docs", "tf-keras"):
        install(name, "5")
    assert written_into(tmp_path, "image-requirements.txt") == [
        "beam==2.0",
        "cloud==5",
        "jeepney[io]<3,>=1",  # It is not installed, so there is no version to pin.
        "tf-keras==5",  # Nothing requires it, but its version is in the key of a step.
        "tfx==1.21.0",
    ]


@pytest.mark.parametrize(
    ("here", "python", "tfx"), [(10, "3.10", "1.16"), (11, "3.11", "1.21"), (14, "3.13", "1.21")], ids=str
)
def test_without_tfx_nothing_is_pinned_and_the_python_is_a_tested_one(
    tmp_path, install, monkeypatch, here, python, tfx
):
    older = 'tfx==1.16.*; extra == "tfx" and python_version < "3.11"'
    newer = 'tfx==1.21.*; extra == "tfx" and python_version >= "3.11"'
    install("kubeflow-adapter", "1", "protobuf>=3", older, newer)
    install("protobuf", "7.0")
    monkeypatch.setattr(image, "_THIS_PYTHON", f"3.{here}")
    assert written_into(tmp_path, "image-requirements.txt") == ["protobuf>=3", f"tfx=={tfx}.*"]
    assert f"FROM python:{python}-slim-trixie" in (tmp_path / "Dockerfile").read_text()


def test_history_secrets_and_environments_are_ignored(tmp_path):
    for marker in ("py310/pyvenv.cfg", "envs/tfx/conda-meta/history", "env/settings.py"):
        (tmp_path / marker).parent.mkdir(parents=True)
        (tmp_path / marker).touch()
    ignored = written_into(tmp_path, ".dockerignore")
    assert {"**/.git", "**/.kubeflow-adapter", "**/__pycache__", "**/.venv", "**/.env", "**/*.env"} <= set(ignored)
    assert own_patterns("\n".join(ignored)) == ["envs/tfx", "py310", "serving"]


def test_the_pipelines_root_store_and_pushed_models_are_ignored(project):
    ignored = ignored_after_init(project, "root=out/root", "store=meta/mlmd.db", KUBEFLOW_ADAPTER_STORE="other.db")
    assert ignored == [*with_journals("meta/mlmd.db"), *with_journals("other.db"), "out/root", "serving"]


@pytest.mark.parametrize("root", ["gs://bucket/root", "../root", ".."])
def test_outputs_outside_the_folder_need_no_pattern(project, root):
    assert ignored_after_init(project, f"root={root}", "store=../mlmd.db") == ["serving"]


def test_patterns_are_relative_to_the_folder_even_behind_a_link(project):
    (project.folder.parent / "link").symlink_to(project.folder.parent)
    assert ignored_after_init(project, "root=out", folder="../link") == ["project/out", "project/serving"]


@pytest.mark.parametrize(("root", "data", "prefix"), [(".", "data", ""), ("work", "work/data", "work/")])
def test_of_a_root_that_holds_code_or_data_only_the_outputs_are_ignored(project, root, data, prefix):
    ignored = ignored_after_init(project, f"root={root}", f"data={data}")
    outputs = ["Baseline", "Judge", "Load", "Prepare", "Pusher", "Source", "Train", "_wheels", "logs"]
    assert sorted(ignored) == sorted(["serving", *(prefix + name for name in outputs)])


def test_data_among_the_local_runs_is_let_back_in(project):
    assert ignored_after_init(project, "data=.kubeflow-adapter/kept") == ["serving", "!.kubeflow-adapter/kept"]


def test_a_destination_is_ignored_only_if_nothing_in_it_is_read(empty):
    for name in ("code/late.py", "words/vocabulary.txt", "tables/a.csv", "named/1/model"):
        empty.write(name, "")
    empty.pipeline("""
        @component
        def Train(
            model: OutputArtifact[Model], words: Parameter[str], target: Parameter[str], rate: Parameter[float]
        ):
            pass

        def create():
            words = RuntimeParameter("words", default="words/vocabulary.txt", ptype=str)
            train = declare(Train(words=words, target="named", rate=0.1), files="tables/*.csv")
            places = [{"filesystem": {"base_directory": name}} for name in ("code", "words", "tables", "named", ".")]
            destinations = [tfx.proto.PushDestination(**place) for place in places]
            default = '{"filesystem": {"base_directory": "by-default"}}'
            destinations.append(RuntimeParameter("with_default", default=default, ptype=str))
            destinations.append(RuntimeParameter("without_default", ptype=str))
            pushers = [
                tfx.components.Pusher(model=train.outputs["model"], push_destination=where).with_id(f"Push{number}")
                for number, where in enumerate(destinations)
            ]
            return pipeline_of(train, *pushers)
    """)
    assert ignored_after_init(empty) == ["by-default", "named"]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("runs [v1]*?", r"runs \[v1\]\*\?"),
        ("!important", r"\!important"),
        ("#1", r"\#1"),
        (r"a+(b|c)\d", r"a\+\(b\|c\)\\d"),
        (" padded ", "[ ]padded[ ]"),
        ("two\nlines", "two?lines"),
    ],
)
def test_special_characters_are_escaped(tmp_path, name, pattern):
    footprint = image.Footprint(written=frozenset({tmp_path / name}))
    assert own_patterns(image.files_for(tmp_path, footprint, keep_dockerfile=False)[".dockerignore"]) == [pattern]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("Dockerfile", [".dockerignore"]),
        ("image-requirements.txt", ["Dockerfile", ".dockerignore"]),
        (".dockerignore", ["Dockerfile", "image-requirements.txt"]),
    ],
)
def test_init_from_keeps_the_users_own_files(project, theirs, ours):
    project.write(theirs, "mine")
    project.cli("init", ".", "--from", TOY)
    assert (project / theirs).read_text() == "mine"
    assert [name for name in IMAGE_FILES if name != theirs and (project / name).exists()] == ours


def test_an_example_is_not_written_beside_another_dockerfile(tmp_path):
    (tmp_path / "Dockerfile").write_text("mine")
    with pytest.raises(BadInput, match="already has Dockerfile"):
        init(tmp_path, "tiny")
    assert [path.name for path in tmp_path.iterdir()] == ["Dockerfile"]
