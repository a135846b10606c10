"""Which edits change a step's code digest. None of this needs TFX."""

import importlib
import inspect
import subprocess
import sys
import textwrap
import types

import pytest

from kubeflow_adapter.code_digest import libraries
from kubeflow_adapter.code_digest.sources import Sources
from kubeflow_adapter.code_digest.walk import Walk

HELPERS = """
LIMIT = 1
UNUSED = 7

def used(x):
    return x + LIMIT

def other(x):
    return x * 100
"""


def code_of(folder, files):
    for name, text in {"helpers.py": HELPERS, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    sources = Sources()
    with sources.serving(), sources.module_file(str(folder / "main.py")) as module:
        walk = Walk(sources)
        walk.add_module(module, ["step"])
        return walk.finish()


def differences(tmp_path, main, old, new, **more):
    files = {"main.py": main, "helpers.py": HELPERS, **{f"{name}.py": text for name, text in more.items()}}
    assert sum(old in text for text in files.values()) == 1
    before = code_of(tmp_path / "before", files).entries
    after = code_of(tmp_path / "elsewhere", {name: text.replace(old, new) for name, text in files.items()}).entries
    return {name for name in {*before, *after} if before.get(name) != after.get(name)}


NARROW = {
    "attribute": "import helpers\ndef step(): return helpers.used(1)",
    "from": "from helpers import used as f\ndef step(): return f(1)",
    "star": "from helpers import *\ndef step(): return used(1)",
    "local import": "def step():\n    import helpers as h\n    return h.used(1)",
    "local from": "def step():\n    from helpers import used\n    return [used(x) for x in (1,)]",
    "default": "import helpers\ndef step(f=helpers.used): return f(1)",
    "closure": "import helpers\ndef make(f): return lambda: f(1)\nstep = make(helpers.used)",
    "table": "import helpers\nTABLE = {'a': [helpers.used]}\ndef step(): return TABLE['a'][0](1)",
    "partial": "import functools, helpers\nstep = functools.partial(helpers.used, 1)",
    "cached": "import functools, helpers\n@functools.cache\ndef f(): return helpers.used(1)\ndef step(): return f()",
    "context": "import contextlib, helpers\n@contextlib.contextmanager\ndef step(): yield helpers.used(1)",
    "base class": "import helpers\nclass A:\n    @property\n    def v(self): return helpers.used(1)\n"
    "class B(A): pass\nb = B()\ndef step(): return b.v",
    "dataclass": "import dataclasses, helpers\n@dataclasses.dataclass\nclass C:\n    f: object = helpers.used\n"
    "def step(): return C().f(1)",
    "dispatch": "import functools, helpers\n@functools.singledispatch\ndef f(x): pass\nf.register(int, helpers.used)\n"
    "def step(): return f(1)",
}


@pytest.mark.parametrize("main", NARROW.values(), ids=NARROW)
def test_what_a_step_reaches_counts_and_the_rest_does_not(tmp_path, main):
    assert differences(tmp_path, main, "x + LIMIT", "x - LIMIT") == {"helpers.py:used"}
    assert differences(tmp_path, main, "LIMIT = 1", "LIMIT = 2") == {"helpers.py:LIMIT"}
    assert not differences(tmp_path, main, "x * 100", "x * 200")
    assert not differences(tmp_path, main, "UNUSED = 7", "UNUSED = 8")


WIDE = {
    "getattr": "import helpers\ndef step(name): return getattr(helpers, name)(1)",
    "globals": "from helpers import *\ndef step(name): return globals()[name](1)",
    "eval": "import helpers\ndef step(text): return eval(text)",
    "subclasses": "import helpers\nclass A: pass\nclass B(A): f = helpers.other\n"
    "def step(a): return type(a).__subclasses__()[0].f(1)",
    "type hints": "import helpers, typing\ndef step(x: 'helpers.other'): return typing.get_type_hints(step)['x'](1)",
    "global import": "def load():\n    global helpers\n    import helpers\ndef step(): return load(), helpers.other(1)",
    "unreadable": "import threading, helpers\nbox = threading.local()\nbox.f = helpers.other\ndef step(): box.f(1)",
}


@pytest.mark.parametrize("main", WIDE.values(), ids=WIDE)
def test_what_cannot_be_followed_widens_the_digest_and_says_so(tmp_path, main):
    assert differences(tmp_path, main, "x * 100", "x * 200")
    assert not differences(tmp_path, main, "x * 100", "x * 100  # A comment.")
    assert "counts" in code_of(tmp_path, {"main.py": main}).notes[0]


@pytest.mark.parametrize(
    ("main", "old", "new"),
    [
        ("import re\nP = re.compile('a+')\ndef step(): return P", "a+", "b+"),
        ("import numpy\nA = numpy.arange(5000.0)\nA[2500] = 41\ndef step(): return A", "41", "42"),
        ("import enum\nclass E(enum.Enum):\n    A = 41\ndef step(): return E.A.value", "41", "42"),
        ("import pydantic\nclass M(pydantic.BaseModel):\n    n: int = 41\ndef step(): return M()", "41", "42"),
        ("import collections\nP = collections.namedtuple('P', 'x')\np = P(41)\ndef step(): return p", "41", "42"),
        ("class C: pass\nc = C()\nc.me, c.n = c, 41\ndef step(): return c", "41", "42"),
        ("import random\nrandom.seed(41)\ndef step(): return random.random()", "41", "42"),
        ("def f(n):\n    import random\n    random.seed(n)\nN = f(41)\ndef step(): pass", "41", "42"),
        ("import os\ndef f(n): os.environ['SET_BY_A_TEST'] = n\ndef g(): f('41')\nN = g()\ndef step(): 0", "41", "42"),
        ("import decimal\nc = decimal.getcontext()\nc.prec = 41\ndef step(): pass", "41", "42"),
        ("import functools\n@functools.lru_cache\ndef step(): return {}\nd = step()\nd['k'] = 41", "41", "42"),
        ("import functools\n@functools.cache\ndef step(): return {}\nd = step()\nd['k'] = 41", "41", "42"),
        ("import functools as f\ndef g(k): pass\nstep = [f.update_wrapper(f.partial(g, 41), g)]", "41", "42"),
        ("import dataclasses as d\nC = d.make_dataclass('C', [('k', int, 41)])\ndef step(): return C()", "41", "42"),
        ("import pydantic\nC = pydantic.create_model('C', k=(int, 41))\ndef step(): return C()", "41", "42"),
        ("Kind = bytes\nclass C:\n    v: 'Kind'\ndef step(): return C", "bytes", "float"),
        ("import helpers\nhelpers.LIMIT = 41\ndef step(): return helpers.used(1)", "41", "42"),
        ("V = 41\ndef step(): return V", "41", "41.0"),
        ("V = {'a': 0, 'b': 0}\ndef step(): return list(V)", "'a': 0, 'b': 0", "'b': 0, 'a': 0"),
        ("f, step = lambda: 0, lambda: 41", "41", "42"),
        ("exec('def step(): return 41')", "41", "42"),
        ("class C:\n    'Prompt 41'\ndef step(): return C.__doc__", "41", "42"),
    ],
)
def test_values_count(tmp_path, main, old, new):
    assert differences(tmp_path, main, old, new)
    assert not differences(tmp_path, main, old, old)


@pytest.mark.parametrize("made", ["helpers.used(41)", "numpy.ones(41)", "collections.namedtuple('P41', 'x')"])
def test_a_value_that_the_step_does_not_reach_does_not_count(tmp_path, made):
    assert not differences(tmp_path, f"import collections, helpers, numpy\nV = {made}\ndef step(): pass", "41", "42")


def test_a_filled_cache_is_read_without_widening(tmp_path):
    main = "import functools\n@functools.lru_cache\ndef step(n): return [n]\nV = step(1), step(n=2)"
    assert not code_of(tmp_path, {"main.py": main}).notes


def test_an_import_that_only_has_effects_counts(tmp_path):
    main = "import settings\ndef step(): pass"
    assert differences(tmp_path, main, "41", "42", settings="import random\nrandom.seed(41)") == {
        "settings.py:on import"
    }


def test_a_package_with_relative_imports_is_followed(tmp_path):
    files = {
        "main.py": "import pkg.inner\ndef step(): return pkg.inner.f()",
        "pkg/__init__.py": "",
        "pkg/inner.py": "def f():\n    from .leaf import N\n    return N",
        "pkg/leaf.py": "N = 1",
    }
    assert {"pkg/inner.py:f", "pkg/leaf.py:N"} <= set(code_of(tmp_path, files).entries)


def test_comments_layout_location_and_the_main_block_do_not_count(tmp_path):
    main = "import pathlib\nHERE = pathlib.Path(__file__).parent\ndef step(x):\n    if x: return f(HERE, 'a')\n"
    tidy = 'def step(\n    x,\n):\n    """Words."""\n    # More.\n    if x:\n        return f(HERE, "a")\n'
    tidy += "if __name__ == '__main__':\n    step(1)\n"
    assert not differences(tmp_path, main, main[main.index("def") :], tidy)


def test_the_hash_seed_and_the_environment_do_not_count(tmp_path):
    main = "from os import environ\nS = {'a', 'b', frozenset('ef')}\nstep = lambda x: (x in {'p', 'q'}, S, environ)"
    call = f"t.code_of(pathlib.Path({str(tmp_path)!r}), {{'main.py': {main!r}}})"
    script = f"import pathlib, {__name__} as t; print({call}.entries)"
    printed = {subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": seed}) for seed in "123"}
    assert len(printed) == 1


def test_a_library_counts_by_version_without_being_imported(tmp_path):
    entries = code_of(
        tmp_path, {"main.py": "import yaml\ndef step():\n    import jinja2.ext\n    yaml.dump(1)"}
    ).entries
    assert entries["library pyyaml"] == libraries.version_of("PyYAML")
    assert entries["library jinja2"] == libraries.version_of("jinja2")


@pytest.mark.parametrize(("from_path", "counts"), [(True, "mine/__init__.py:f"), (False, "library mine")])
def test_an_installed_package_counts_by_content_if_it_came_from_a_path(tmp_path, monkeypatch, from_path, counts):
    site = tmp_path / "site-packages"
    files = {
        "main.py": "import mine\ndef step(): return mine.f()",
        "site-packages/mine/__init__.py": "def f(): return 1",
        "site-packages/mine-1.0.dist-info/RECORD": "mine/__init__.py,,\n",
        **({"site-packages/mine-1.0.dist-info/direct_url.json": "{}"} if from_path else {}),
    }
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    assert counts in code_of(tmp_path, files).entries


@pytest.mark.parametrize(
    ("in_project", "beside", "is_library"), [(False, "other", True), (True, "tfx", True), (True, "other", False)]
)
def test_a_folder_of_libraries_may_have_any_name(tmp_path, monkeypatch, in_project, beside, is_library):
    for name in ("mine", beside):
        (tmp_path / f"deps/{name}-1.0.dist-info").mkdir(parents=True)
        (tmp_path / f"deps/{name}-1.0.dist-info/RECORD").write_text(f"{name}/__init__.py,,\n")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path if in_project else tmp_path / "elsewhere")
    monkeypatch.syspath_prepend(tmp_path / "deps")
    installed, stray = (str(tmp_path / "deps" / name) for name in ("mine/__init__.py", "stray.py"))
    assert libraries.library_of(installed) == (libraries.Library("mine", "1.0") if is_library else None)
    assert (libraries.is_editable(installed), libraries.is_editable(stray)) == (not is_library, True)


def test_source_stays_as_first_read_also_for_inspect_and_reload(tmp_path):
    (tmp_path / "main.py").write_text("def step(): return 1\n")
    sources = Sources()
    with sources.serving(), sources.module_file(str(tmp_path / "main.py")) as module:
        (tmp_path / "main.py").write_text("def step(): return 22\n")
        assert importlib.reload(module).step() == importlib.reload(module).step() == 1
        assert "return 1" in inspect.getsource(module.step)
    assert "main" not in sys.modules


def test_reading_ahead_hides_none_of_the_users_modules_and_asks_about_no_library_again(tmp_path, monkeypatch):
    def add(name):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        module.__file__ = str(tmp_path / f"{name}.py")
        return module.__file__, module

    before = add("early")
    libraries.read_ahead()
    after, in_a_librarys_place = add("late"), add("textwrap")
    asked, is_users = [], libraries.is_users
    monkeypatch.setattr(libraries, "is_users", lambda file: asked.append(file) or is_users(file))

    assert {before, after, in_a_librarys_place} <= set(libraries.users_modules())
    assert pytest.__file__ not in asked
