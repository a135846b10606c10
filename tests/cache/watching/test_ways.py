"""Each way in which a number can reach a step. A new number must run the step, and the same number must not."""

import pickle
import sqlite3

import pytest

from tests.support import ways
from tests.support.ways import Way

pytestmark = pytest.mark.thorough

CONFIG = {"config.yaml": "rate: @@\nother: 0"}
HERE = "import os, pathlib, yaml\nHERE = pathlib.Path(__file__).parent\n"
LOAD = HERE + "def load(): return yaml.safe_load((HERE / 'config.yaml').read_text())\n"
DRAW = "import random\ndef f(): return random.random()"
SHELVED = "import shelf\ndef f(): return shelf.get('n')"
MODULE = {"m.py": "def g(): return @@"}


def pickled_class(path, _):
    path.write_bytes(b"cm\nNet\n)\x81.")


def database(path, number):
    path.unlink(missing_ok=True)
    with sqlite3.connect(path) as connection:
        connection.executescript(f"create table t(n); insert into t values ({number});")


WHILE_LOADING = {
    "plain dict": Way(LOAD + "C = load()\ndef f(): return C['rate']", CONFIG, top="print(lib.C)"),
    "setting that is computed by name": Way(
        "import importlib, shelf\nshelf.put('n', importlib.import_module('m').g())\n" + SHELVED, MODULE, is_narrow=False
    ),
    "setting in native code that is computed by name": Way(
        "import m, shelf\nshelf.STATE.update(n=eval('m.g()'))\n" + SHELVED, MODULE, is_narrow=False
    ),
    "object with a lock, in a module that only the step imports, from a module that is imported by name": Way(
        "def f():\n    import box\n    return box.b.n",
        {"box.py": "import threading\nb = threading.local()\nb.n = __import__('m').g()", **MODULE},
    ),
    "attribute dict": Way(
        LOAD + "class A(dict): __getattr__ = dict.__getitem__\nC = A(load())\ndef f(): return C.rate", CONFIG
    ),
    "object with a lock, set from another file": Way(
        "import threading\nbox = threading.local()\ndef f(): return box.n", top="lib.box.n = @@", is_narrow=False
    ),
    "object with a lock, from a variable": Way(
        "import os, threading\nclass C:\n    def __init__(s): s.lock, s.n = threading.Lock(), os.getenv('N')\n"
        "    def __reduce__(s): raise TypeError\nc = C()\ndef f(): return c.n",
        variables={"N": "@@"},
    ),
    "object with a lock, from a variable that only a child process reads": Way(
        "import subprocess, threading\nbox = threading.local()\nbox.n = subprocess.getoutput('sh n.sh')\n"
        "def f(): return box.n",
        {"n.sh": "echo $N"},
        {"N": "@@"},
    ),
    "very large object": Way(LOAD + "T = [[i] for i in range(210_000)] + [load()]\ndef f(): return T[-1]", CONFIG),
    "read with gfile": Way(
        "import tensorflow as tf, threading\nbox = threading.local()\nbox.n = tf.io.gfile.GFile('config.yaml').read()\n"
        "def f(): return box.n",
        CONFIG,
        is_narrow=False,
    ),
    "seed in the pipeline's file": Way(DRAW, top="import random; random.seed(@@)", is_narrow=False),
    "seed in its function": Way(DRAW, factory="import random\nrandom.seed(@@)", is_narrow=False),
    "seed by a method, from a variable": Way(
        DRAW + "\nimport os\nclass S:\n    def apply(s): random.seed(int(os.environ['N']))\nS().apply()",
        variables={"N": "@@"},
        is_narrow=False,
    ),
    "draws after a seed": Way(DRAW + "\nrandom.seed(0)\nD = [random.random() for _ in range(@@)]", is_narrow=False),
    "setting from a config": Way(
        LOAD + SHELVED, CONFIG, factory="import shelf\nc = lib.load()\nshelf.put('n', c['rate'])", is_narrow=False
    ),
    "setting in a loop on one line": Way(
        SHELVED, top="import shelf\nfor k, v in {'n': @@, 'z': 0}.items(): shelf.put(k, v)", is_narrow=False
    ),
    "setting in a function on one line": Way(
        SHELVED,
        top="import shelf\ndef put(n): shelf.STATE['n'] = n\nput(@@)",
        is_narrow=False,
    ),
    "setting through an alias": Way(SHELVED, top="from shelf import STATE\nSTATE['n'] = @@", is_narrow=False),
    "setting on a library's object": Way(
        "import decimal\ndef f(): return decimal.getcontext().prec",
        factory="import decimal\nc = decimal.getcontext()\nc.prec = @@",
        is_narrow=False,
    ),
    "context that is entered and never left": Way(
        "import sklearn\ndef f(): return sklearn.get_config()['working_memory']",
        top="import sklearn\ncontext = sklearn.config_context(working_memory=@@)\ncontext.__enter__()",
        is_narrow=False,
    ),
    "dialect of csv": Way(
        "import csv\ndef f(): return csv.get_dialect('d').delimiter",
        top="import csv\ncsv.register_dialect('d', delimiter='@@')",
        is_narrow=False,
    ),
    "patched library": Way(SHELVED, top="import shelf\nsetattr(shelf, 'get', lambda _: @@)", is_narrow=False),
    "variable from a dotenv file": Way(
        "import os, dotenv\ndotenv.load_dotenv('settings.env', override=True)\ndef f(): return os.environ['FROM_FILE']",
        {"settings.env": "FROM_FILE=@@"},
        is_narrow=False,
    ),
}

# Places for a call that makes a setting, other than a statement of its own.
PLACES_OF_A_SETTING = {
    "an assignment": "name = shelf.put('n', @@)",
    "a return": "def apply(): return shelf.put('n', @@)\napply()",
    "a return, from native code": "def apply(): return shelf.STATE.update(n=@@)\napply()",
    "a return, from a function that gives nothing": "def apply(): return shelf.hide('n', @@)\napply()",
    "a yield": "def apply(): yield shelf.put('n', @@)\nlist(apply())",
    "a lambda": "(lambda: shelf.hide('n', @@))()",
    "a lambda, in native code": "(lambda: shelf.STATE.update(n=@@))()",
    "a call by name": "getattr(shelf, 'hide')('n', @@)",
    "a table of functions": "table, key = {'a': shelf.hide}, 'a'\ntable[key]('n', @@)",
    "a merge of dicts": "from shelf import STATE\nSTATE |= {'n': @@}",
    "a list that is filled afterwards": "numbers = []\nshelf.put('n', numbers)\nnumbers.append(@@)",
    "a condition": "if shelf.put('n', @@): pass",
    "the arguments of another call": "print(shelf.put('n', @@))",
    "a condition, in native code": "if shelf.STATE.update(n=@@): pass",
    "a long condition, in native code": "n = @@\nwhile (\n    shelf.STATE.update(\n        n=n\n    )\n):\n    pass",
    "an assertion, in native code": "assert not shelf.STATE.update(n=@@)",
    "the arguments of another call, in native code": "print(shelf.STATE.update(n=@@))",
    "a comprehension, in native code": "numbers = [@@]\nprint([shelf.STATE.update(n=n) for n in numbers])",
    "the target of a for": "for shelf.STATE['n'] in range(@@):\n    pass",
    "the target of a with": "import contextlib\nwith contextlib.nullcontext(@@) as shelf.STATE['n']:\n    pass",
    "a nested target": "_, (_, shelf.STATE['n']) = 0, (0, @@)",
    "a thread": "import threading\ndef apply(): shelf.put('n', @@)\n"
    "thread = threading.Thread(target=apply)\nthread.start()\nthread.join()",
    "a pool of threads": "from concurrent.futures import ThreadPoolExecutor\n"
    "with ThreadPoolExecutor() as pool:\n    pool.submit(shelf.put, 'n', @@)",
    "a map": "list(map(shelf.put, 'n', [@@]))",
    "a text that is executed": "exec('shelf.put(\"n\", @@)')",
}
WHILE_LOADING |= {
    f"setting in {place}": Way(SHELVED, top=f"import shelf\n{statements}", is_narrow=False)
    for place, statements in PLACES_OF_A_SETTING.items()
}
WHILE_LOADING["constant beside names of libraries that change nothing"] = Way(
    "import logging, warnings, numpy, shelf, tensorflow as tf\nwarnings.filterwarnings('ignore')\n"
    "logging.basicConfig(level='INFO')\nnumpy.random.seed(0)\nshelf.put('literal', 1)\nKIND = shelf.Plugin\nN = @@\n"
    "def g(x: shelf.STATE) -> tf.Tensor: shelf.put(x, x)\ndef f(): return N\n"
    "if __name__ == '__main__': shelf.put('n', N)"
)
WHILE_LOADING["setting through a module that is imported by name"] = Way(
    SHELVED, top="import importlib\nimportlib.import_module('shelf').put('n', @@)", is_narrow=False
)
WHILE_LOADING["result of a library that a generator yields"] = Way(
    "import numpy\ndef rows(): yield numpy.full(1, @@)\nROWS = list(rows())\ndef f(): return ROWS"
)
WHILE_LOADING["objects of Keras and TensorFlow that only the step uses"] = Way(
    "import tensorflow as tf, tf_keras\nAUC = tf_keras.metrics.AUC(num_thresholds=1@@)\n"
    "COLUMN = tf.feature_column.numeric_column('x', shape=@@)\ndef f(): return AUC.num_thresholds, COLUMN.shape"
)
WHILE_LOADING["layer of Keras, whose pickle has the time in it"] = Way(
    "import keras\nLAYER = keras.layers.TextVectorization(output_sequence_length=@@)\n"
    "def f(): return LAYER.get_config()['output_sequence_length']"
)
WHILE_LOADING["model of Keras with an attribute that it does not save"] = Way(
    "import keras\nclass Net(keras.Sequential): pass\n"
    "NET = Net([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer='ones')])\ndef f(): return NET.n",
    top="lib.NET.n = @@",
    is_narrow=False,
)

CODE_THAT_RAN = {
    "import by name": Way("def f():\n    import importlib\n    return importlib.import_module('m').g()", MODULE),
    "import by name of a loaded module": Way("def f(): return __import__('m').g()", MODULE, top="import m"),
    "constant through sys.modules": Way(
        "import sys\ndef f(): return sys.modules['m'].N", {"m.py": "N = @@"}, top="import m"
    ),
    "vars of a module found by name": Way(
        "import sys\ndef f(): return vars(sys.modules['m'])['N']", {"m.py": "N = @@"}, top="import m"
    ),
    "import from a changed path": Way(
        "import sys\ndef f():\n    sys.path.insert(0, 'extra')\n    import far\n    return far.N",
        {"extra/far.py": "N = @@"},
    ),
    "file run by its path": Way("import runpy\ndef f(): return runpy.run_path('m.py')['g']()", MODULE),
    "optional module that appears": Way(
        "import importlib.util\ndef f(): return bool(importlib.util.find_spec('m2'))", {"m@@.py": ""}
    ),
    "registry filled on first use": Way(
        "R = {}\ndef f():\n    __import__('plug')\n    return R['a']()",
        {"plug.py": "import lib\nlib.R['a'] = lambda: @@"},
    ),
    "class in a pickle": Way(
        "import pickle\ndef f(): return pickle.load(open('net.pkl', 'rb')).units",
        {"m.py": "class Net:\n    units = @@", "net.pkl": pickled_class},
        top="import m",
    ),
    "callback that a library holds": Way(
        "import shelf\ndef f(): return shelf.get('n')()",
        {"m.py": "import shelf\nN = @@\n@shelf.register('n')\ndef g(): return N"},
        top="import m",
        is_narrow=False,
    ),
    "callback with a closure, whose registration is kept": Way(
        "import shelf\ndef f(): return shelf.get('n').get()",
        {"m.py": "import shelf\nclass C:\n    def get(s): return s.n\nc = C()\nc.n = @@\nname = shelf.put('n', c)"},
        top="import m",
        is_narrow=False,
    ),
    "class that a library holds": Way(
        "import shelf\ndef f(): return shelf.get('Net')().units",
        {"m.py": "import shelf\nclass Net(shelf.Plugin):\n    units = @@\n    def __init__(s): super().__init__()"},
        top="import m",
        is_narrow=False,
    ),
    "class without methods that a library holds": Way(
        "import shelf\ndef f(): return shelf.get('n').units",
        {"m.py": "import shelf\n@shelf.register('n')\nclass Net:\n    units = @@"},
        top="import m",
        is_narrow=False,
    ),
    "callback that AutoGraph converts": Way(
        "import shelf, tensorflow as tf\ndef f(): return int(tf.function(lambda: shelf.get('n')(1))())",
        {"m.py": "import shelf\n@shelf.register('n')\ndef g(x):\n    return x + @@"},
        top="import m",
        is_narrow=False,
    ),
    "name in a text": Way("N = @@\ndef f(): return eval('N')"),
    "callback in a fork": Way(
        "import multiprocessing\ndef work(_): return __import__('m').g()\n"
        "def f():\n    with multiprocessing.get_context('fork').Pool(1) as pool: return pool.map(work, [0])",
        MODULE,
    ),
    "script in a child process": Way(
        "import subprocess, sys\ndef f(): return subprocess.check_output([sys.executable, '-B', 'job.py'])",
        {"job.py": "import m\nprint(m.g())", **MODULE},
    ),
}

READ_BY_THE_STEP = {
    "file": Way(LOAD + "def f(): return load()", CONFIG),
    "file read by a library in a thread": Way(
        "import pandas\nfrom concurrent import futures\n"
        "def f(): return int(futures.ThreadPoolExecutor().submit(pandas.read_csv, 't.csv').result().n[0])",
        {"t.csv": "n\n@@\n"},
    ),
    "file read with gfile": Way("import tensorflow as tf\ndef f(): return tf.io.gfile.GFile('n').read()", {"n": "@@"}),
    "file that was not there": Way("import os\ndef f(): return os.path.exists('n2')", {"n@@": ""}),
    "path that was not there": Way("from pathlib import Path\ndef f(): return Path('n2').is_file()", {"n@@": ""}),
    "file that gfile did not find": Way(
        "import tensorflow as tf\ndef f(): return tf.io.gfile.exists('n2')", {"n@@": ""}
    ),
    "file that could not be opened": Way(
        "def f():\n    try: return open('n2').read()\n    except OSError: return None", {"n@@": ""}
    ),
    "listing": Way("import os\ndef f(): return sorted(os.listdir('d'))", {"d/@@": ""}),
    "pattern": Way("import glob\ndef f(): return sorted(glob.glob('**/*.txt', recursive=True))", {"d/e/@@.txt": ""}),
    "pattern of a path": Way(HERE + "def f(): return len(list(HERE.rglob('*.txt')))", {"d/e/@@.txt": ""}),
    "one of very many files": Way(
        "def f(): return sum(int(open(f'd/{n}').read()) for n in range(1100))",
        {f"d/{n}": "@@" if n == 777 else "0" for n in range(1100)},
    ),
    "one of very many files that were not there": Way(
        "import os\ndef f(): return sum(os.path.exists(f'd/{n}') for n in range(1100))", {"d/@@": ""}
    ),
    "database": Way(
        "import sqlite3\ndef f(): return sqlite3.connect('t.db').execute('select n from t').fetchall()",
        {"t.db": database},
    ),
    "data of a package": Way(
        "import pkgutil\ndef f(): return pkgutil.get_data('pkg', 'n')", {"pkg/__init__.py": "", "pkg/n": "@@"}
    ),
    "file behind a link in its scratch folder": Way(
        "import os, tempfile\ndef f():\n    link = tempfile.mkdtemp() + '/link'\n"
        "    os.symlink(os.path.abspath('n'), link)\n    return open(link).read()",
        {"n": "@@"},
    ),
    "file that native code reads": Way(
        "import os, pyarrow.csv\nDATA = 'd'\ndef f(): return pyarrow.csv.read_csv(os.path.join(DATA, 't.csv'))['n'][0]",
        {"d/t.csv": "n\n@@\n"},
    ),
    "variable": Way("import os\ndef f(): return os.getenv('N')", variables={"N": "@@"}),
    "variables by a prefix": Way(
        "import os\ndef f(): return [k for k in os.environ if k.startswith('APP_')]", variables={"APP_@@": ""}
    ),
}

WAYS = WHILE_LOADING | CODE_THAT_RAN | READ_BY_THE_STEP


def check(workspace, way):
    """Each run has a process of its own, as each command has."""
    ways.install_shelf(site := workspace.folder.parent / "site-packages")
    script = f"""
        import pickle, sys
        from pathlib import Path
        from tests.support import ways

        sys.dont_write_bytecode = True
        sys.path.append({str(site)!r})
        Path("../outcome").write_bytes(pickle.dumps(ways.run(Path.cwd(), {{}}, Path.cwd().parent)))
    """
    outcomes = []
    for number in (1, 2, None):
        if number:
            way.write(workspace.folder, number)
        workspace.python(script, **way.environment(number or 2))
        outcomes.append(pickle.loads((workspace.folder.parent / "outcome").read_bytes()))
    (_, first, _), (states, second, _), (states_again, _, reason) = outcomes
    assert (states["Step"], first != second) == ("executed", True)
    assert states["Bystander"] == "reused" or not way.is_narrow
    assert states_again == {"Step": "reused", "Bystander": "reused"}, reason


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_new_number_runs_the_step_and_the_same_number_does_not(empty, way):
    check(empty, way)
