"""The rules of the layout that the import check cannot see."""

import ast
import configparser
import dataclasses
import importlib.util
import inspect
import re
import subprocess

import ml_metadata
import pytest

import kubeflow_adapter
from kubeflow_adapter.runtime.run import Observer
from kubeflow_adapter.sweep import local, remote, scaffold
from kubeflow_adapter.sweep.local import inspection
from kubeflow_adapter.sweep.watcher import Watcher
from tests.support.servers import REPOSITORY, peer

PACKAGE = REPOSITORY / "kubeflow_adapter"
RAW_CALLS = {name for name in vars(ml_metadata.MetadataStore) if name.startswith(("get_", "put_"))}
TAKE_A_SUBJECT = {"note", "write_note", "revise_note", "append_note", "appended_notes", "frozen", "remembered"}


def places(is_at_fault, allowed):
    """Where the syntax of the package has such a node, outside the files and folders that may."""
    files = [file for file in PACKAGE.rglob("*.py") if not str(file.relative_to(PACKAGE)).startswith(allowed)]
    nodes = ((file, node) for file in files for node in ast.walk(ast.parse(file.read_text())))
    return [f"{file.relative_to(PACKAGE)}:{node.lineno}" for file, node in nodes if is_at_fault(node)]


def is_raw_call(node):
    return isinstance(node, ast.Attribute) and node.attr in RAW_CALLS


def spells_a_stored_name(node):
    if not (isinstance(node, ast.Call) and node.args):
        return False
    if getattr(node.func, "attr", "") in TAKE_A_SUBJECT:
        return isinstance(node.args[0], ast.List) and isinstance(node.args[0].elts[0], ast.Constant)
    return getattr(node.func, "attr", "") in ("text", "set_texts") and isinstance(node.args[0], ast.Constant | ast.Dict)


def reads_raw_properties(node):
    return isinstance(node, ast.Attribute) and node.attr in ("custom_properties", "mlmd")


def looks_for_a_url(node):
    return isinstance(node, ast.Compare) and getattr(node.left, "value", None) == "://"


def goes_by_a_scheme(node):
    return isinstance(node, ast.Compare) and "scheme_of(" in ast.unparse(node.left)


def reads_a_front_ends_definition(node):
    return isinstance(node, ast.Attribute) and node.attr == "definition"


def retries_by_itself(node):
    return isinstance(node, ast.Name) and node.id == "tenacity"


def decodes_fields_by_itself(node):
    return isinstance(node, ast.Compare) and "__dataclass_fields__" in ast.unparse(node)


def imports_ours_by_a_text(node):
    is_import = isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__"))
    return is_import and bool(re.search(r"kubeflow_adapter|(?<!\.)__name__", ast.unparse(node.args[0])))


def opens_with_a_section(node):
    is_defined = isinstance(node, ast.ClassDef | ast.FunctionDef)
    return is_defined and (ast.get_docstring(node) or "").startswith(("Args:", "Attributes:", "Raises:"))


@pytest.mark.parametrize(
    ("rule", "home", "example"),
    [
        (is_raw_call, ("store/",), "store.get_executions()"),
        (spells_a_stored_name, ("store/",), "store.note(['new', 1])"),
        (spells_a_stored_name, ("store/",), "execution.text('new')"),
        (reads_raw_properties, ("store/", "frontends/tfx/"), "artifact.custom_properties['span']"),
        (looks_for_a_url, ("files/",), "'://' in path"),
        # The others know which schemes KFP's own launcher can fetch.
        (goes_by_a_scheme, ("files/", "frontends/kfp/", "sweep/remote/plain_kfp"), "scheme_of(path) == 's3'"),
        (reads_a_front_ends_definition, ("frontends/",), "node.definition.ir"),
        (retries_by_itself, ("retrying.py",), "tenacity.retry()"),
        (decodes_fields_by_itself, ("values.py",), "name in kind.__dataclass_fields__"),
        # Each of these has the same imports under TYPE_CHECKING, where the import checks see them.
        (imports_ours_by_a_text, ("__init__.py", "components/__init__.py"), "import_module('kubeflow_adapter.cli')"),
        (opens_with_a_section, (), "def f(a):\n    'Args: a'"),
    ],
)
def test_each_kind_of_knowledge_has_one_home(rule, home, example):
    assert any(map(rule, ast.walk(ast.parse(example))))
    assert places(rule, home) == []


def test_the_modules_that_a_sweep_imports_ahead_exist():
    ours = [name for name in (*inspection._FOR_KFP, *inspection._FOR_TFX) if name.startswith("kubeflow_adapter")]
    assert len(ours) > 4 and all(map(importlib.util.find_spec, ours))


def test_the_folders_of_the_tests_are_those_of_the_package():
    tests = REPOSITORY / "tests"
    folders = {file.parent.relative_to(tests) for file in tests.rglob("test_*.py")}
    others = {folder.parts[0] for folder in folders if not (PACKAGE / folder).is_dir()}
    assert others == {"end_to_end", "project", "releases"}


def public_callables():
    found = [getattr(kubeflow_adapter, name) for name in kubeflow_adapter.__all__ if name != "search"]
    found += [getattr(kubeflow_adapter.search, name) for name in kubeflow_adapter.search.__all__]
    found += [local.preview_sweep, remote.promote_on_cluster, scaffold.init, Observer, Watcher]
    with_methods = (kubeflow_adapter.Lineage, kubeflow_adapter.LocalDagRunner, Observer, Watcher)
    return found + [method for kind in with_methods for name, method in vars(kind).items() if name[0] != "_"]


def test_every_public_argument_is_described():
    lacking = []
    for public in public_callables():
        text = " ".join(part.__doc__ or "" for part in getattr(public, "__mro__", [public]))
        assert not (dataclasses.is_dataclass(public) and text.startswith(f"{public.__name__}("))
        names = [name for name in inspect.signature(public).parameters if name not in ("self", "cause")]
        lacking += [(public.__qualname__, n) for n in names if not re.search(rf"`{n}`|[ *]{n}: ", text)]
    assert lacking == []


def test_no_public_argument_is_hidden_or_untyped():
    for public in filter(inspect.isfunction, public_callables()):
        for name, argument in inspect.signature(public).parameters.items():
            is_shown = argument.kind is not argument.VAR_KEYWORD
            assert name == "self" or (is_shown and argument.annotation is not argument.empty), (public, name)


def test_a_wheel_gets_every_package():
    settings = configparser.ConfigParser()
    settings.read(REPOSITORY / "setup.cfg")
    folders = {".".join(file.parent.relative_to(REPOSITORY).parts) for file in PACKAGE.rglob("__init__.py")}
    assert set(settings["options"]["packages"].split()) == {*folders, "kubeflow_adapter.examples"}


def test_every_name_that_the_package_offers_can_be_imported_without_tfx():
    program = "from kubeflow_adapter import *; tune, Lineage, LocalDagRunner"
    subprocess.run([peer("base"), "-c", program], check=True, cwd=REPOSITORY)
    assert "KubeflowMetadataAdapter" in kubeflow_adapter.__all__
