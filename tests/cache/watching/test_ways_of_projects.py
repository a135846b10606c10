"""More ways to carry a number to a step, after the habits of public ML projects. `make test-slow` runs them."""

import tarfile
import zipfile

import pytest

from tests.cache.watching.test_ways import HERE, MODULE, check
from tests.support.ways import Way

TF = "import tensorflow as tf\n"
NUMBER = {"n.txt": "@@"}


def array(path, number):
    import numpy

    numpy.save(path, [number])


def parquet(path, number):
    import pandas

    pandas.DataFrame({"n": [number]}).to_parquet(path)


def hdf5(path, number):
    import h5py

    with h5py.File(path, "w") as file:
        file["n"] = number


def dumped(path, number):
    import joblib

    joblib.dump(number, path)


def zipped(path, number):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("inner.py", f"N = {number}")


def tarred(path, number):
    with tarfile.open(path, "w") as archive:
        archive.addfile(tarfile.TarInfo(f"n{number}"))


def wide(lib, *files, **more):
    return Way(lib, *files, is_narrow=False, **more)


WAYS = {
    "absl flag": wide(
        "from absl import flags\nflags.DEFINE_integer('n', @@, '')\ndef f(): return flags.FLAGS['n'].value"
    ),
    "absl flag holder in another file": wide(
        "from absl import flags\ndef f(): return flags.FLAGS['n'].value",
        {"m.py": "from absl import flags\nN = flags.DEFINE_integer('n', @@, '')"},
        top="import m",
    ),
    "argparse defaults": Way(
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--n', default=@@)\n"
        "def f(): return p.parse_args([]).n"
    ),
    "configparser": Way(
        "import configparser\nc = configparser.ConfigParser()\nc.read('a.ini')\ndef f(): return c['s']['n']",
        {"a.ini": "[s]\nn=@@"},
    ),
    "optional override file": Way(
        "import configparser\ndef f(): return configparser.ConfigParser().read('local2.ini')", {"local@@.ini": ""}
    ),
    "config written in Python": Way(
        "def f():\n    c = {}\n    exec(open('c.py').read(), c)\n    return c['N']", {"c.py": "N=@@"}
    ),
    "config module by path": Way(
        "from importlib import util\ndef f():\n    s = util.spec_from_file_location('c', 'conf/c.py')\n"
        "    s.loader.exec_module(m := util.module_from_spec(s))\n    return m.N",
        {"conf/c.py": "N=@@"},
    ),
    "target in a config": Way(
        "import pydoc\ndef f(): return pydoc.locate(open('target').read())()",
        {"target": "m.g", **MODULE},
        top="import m",
    ),
    "python tag in YAML": Way(
        "import yaml\ndef f(): return yaml.unsafe_load('!!python/name:m.N')", {"m.py": "N=@@"}, top="import m"
    ),
    "YAML constructor": wide(
        "import yaml\ndef f(): return yaml.safe_load('!n x')",
        top="import yaml\nyaml.add_constructor('!n', lambda *_: @@, yaml.SafeLoader)",
    ),
    "YAML that includes another": wide(
        "import yaml\nyaml.SafeLoader.add_constructor('!in', lambda l, n: yaml.safe_load(open(n.value)))\n"
        "C = yaml.safe_load('a: !in n.txt')\ndef f(): return C['a']",
        NUMBER,
    ),
    "variables in a template": Way("import os\ndef f(): return os.path.expandvars('$N')", variables={"N": "@@"}),
    "jinja template": Way(
        "import jinja2\nE = jinja2.Environment(loader=jinja2.FileSystemLoader('.'))\n"
        "def f(): return E.get_template('n.txt').render()",
        NUMBER,
    ),
    "pydantic default factory": Way(
        "import os, pydantic\nclass S(pydantic.BaseModel):\n"
        "    n: str = pydantic.Field(default_factory=lambda: os.environ['N'])\n"
        "def f(): return S().n",
        variables={"N": "@@"},
    ),
    "package resources": Way(
        "from importlib import resources\ndef f(): return resources.files('pkg').joinpath('n').read_text()",
        {"pkg/__init__.py": "", "pkg/n": "@@"},
    ),
    "plugins found in a package": Way(
        "import pkgutil, pkg\ndef f(): return [m.name for m in pkgutil.iter_modules(pkg.__path__)]",
        {"pkg/__init__.py": "", "pkg/p@@.py": ""},
    ),
    "subclasses": Way(
        "class B: pass\ndef f(): return B.__subclasses__()[0].n", top="class C(lib.B): n = @@", is_narrow=False
    ),
    "metaclass registry": Way(
        "R = {}\nclass M(type):\n    def __init__(c, n, *a): R[n] = c\ndef f(): return R['C'].n",
        top="class C(metaclass=lib.M): n = @@",
    ),
    "members of a module": Way(
        "import inspect, sys\ndef f(): return [v for k, v in inspect.getmembers(sys.modules['m']) if k[0] == 'N']",
        {"m.py": "N@@ = @@"},
        top="import m",
    ),
    "lazy attribute of a module": Way(
        "import m\ndef f(): return m.N",
        {"m.py": "def __getattr__(name):\n    if name == 'N': return @@\n    raise AttributeError"},
    ),
    "registered Keras object": wide(
        TF + "def f(): return tf.keras.utils.get_registered_object('p>g')()",
        {"m.py": TF + "@tf.keras.utils.register_keras_serializable('p')\ndef g(): return @@"},
        top="import m",
    ),
    "Keras custom objects": wide(
        TF + "def f(): return tf.keras.utils.get_custom_objects()['n']",
        top=TF + "tf.keras.utils.get_custom_objects().update(n=@@)",
    ),
    "Keras epsilon": wide(
        TF + "def f(): return tf.keras.backend.epsilon()", factory=TF + "tf.keras.backend.set_epsilon(@@.0)"
    ),
    "seed for Keras": wide(
        "import numpy\ndef f(): return numpy.random.rand()", top=TF + "tf.keras.utils.set_random_seed(@@)"
    ),
    "pandas option": wide(
        "import pandas\ndef f(): return pandas.options.display.precision",
        top="import pandas\npandas.options.display.precision = @@",
    ),
    "pandas query": Way("import pandas\nN = @@\ndef f(): return len(pandas.DataFrame({'a': [1, 2]}).query('a <= @N'))"),
    "method added to pandas": wide(
        "import pandas\ndef f(): return pandas.DataFrame().n()", top="import pandas\npandas.DataFrame.n = lambda _: @@"
    ),
    "scikit-learn config": wide(
        "import sklearn\ndef f(): return sklearn.get_config()['working_memory']",
        top="import sklearn\nsklearn.set_config(working_memory=@@)",
    ),
    "old value kept": wide(
        "import numpy\ndef f(): return numpy.getbufsize()", top="import numpy\nold = numpy.setbufsize(@@ * 16)"
    ),
    "name put into builtins": wide("def f(): return N", top="import builtins\nbuiltins.N = @@"),
    "context variable": Way(
        "import contextvars\nV = contextvars.ContextVar('v')\ndef f(): return V.get()",
        top="lib.V.set(@@)",
        is_narrow=False,
    ),
    "warnings as errors": wide(
        "import warnings\ndef f():\n    try: return warnings.warn('n2')\n    except UserWarning: return 'raised'",
        top="import warnings\nwarnings.filterwarnings('error', 'n@@')",
    ),
    "its own source": Way("import inspect\ndef g(): pass  # @@\ndef f(): return inspect.getsource(g)"),
    "line of a file": Way("import linecache\ndef f(): return linecache.getline('n.txt', 1)", NUMBER),
    "mapped array": Way("import numpy\ndef f(): return int(numpy.load('n.npy', mmap_mode='r')[0])", {"n.npy": array}),
    "array mapped on import": Way(
        "import numpy\nA = numpy.load('n.npy', mmap_mode='r')\ndef f(): return int(A[0])", {"n.npy": array}
    ),
    "parquet by pandas": Way("import pandas\ndef f(): return int(pandas.read_parquet('n.pq').n[0])", {"n.pq": parquet}),
    "parquet by Arrow": Way(
        "import pyarrow.parquet as pq\ndef f(): return pq.read_table('n.pq').to_pylist()", {"n.pq": parquet}
    ),
    "HDF5": Way("import h5py\ndef f(): return int(h5py.File('n.h5')['n'][()])", {"n.h5": hdf5}),
    "joblib": Way("import joblib\ndef f(): return joblib.load('n.joblib')", {"n.joblib": dumped}),
    "archive that is unpacked": Way(
        "import os, tarfile, tempfile\ndef f():\n    tarfile.open('n.tar').extractall(d := tempfile.mkdtemp())\n"
        "    return os.listdir(d)",
        {"n.tar": tarred},
    ),
    "code in a zip": Way(
        "import sys\ndef f():\n    sys.path.append('c.zip')\n    return __import__('inner').N", {"c.zip": zipped}
    ),
    "tf.data": Way(TF + "def f(): return next(iter(tf.data.TextLineDataset('n.txt'))).numpy()", NUMBER),
    "tf.io.read_file": Way(TF + HERE + "def f(): return tf.io.read_file(str(HERE / 'n.txt')).numpy()", NUMBER),
    "vocabulary of a lookup layer": Way(
        TF + "def f(): return tf.keras.layers.StringLookup(vocabulary='n.txt').get_vocabulary()", NUMBER
    ),
    "side input of Beam": Way(
        "import apache_beam as beam, tempfile\nfrom apache_beam.runners.portability.fn_api_runner import FnApiRunner\n"
        "def f():\n    with beam.Pipeline(FnApiRunner()) as p:\n"
        "        p | beam.io.ReadFromText('n.tx*') | "
        "beam.io.WriteToText(out := tempfile.mkdtemp() + '/o', shard_name_template='')\n"
        "    return open(out).read()",
        NUMBER,
    ),
    "shell script": Way(
        "import subprocess\ndef f(): return subprocess.getoutput('sh prepare.sh')", {"prepare.sh": "echo @@"}
    ),
    "variable for a child process": Way(
        "import subprocess\ndef f(): return subprocess.getoutput('echo $N')", variables={"N": "@@"}
    ),
    "worker of joblib": Way(
        "import joblib\ndef work(): return open('n.txt').read()\n"
        "def f(): return joblib.Parallel(2)([joblib.delayed(work)()])",
        NUMBER,
    ),
    "cache file of its own making": Way(
        "import os\ndef f():\n    if not os.path.exists('cache'): open('cache', 'w').write('x')\n"
        "    return open('cache').read() + open('n.txt').read()",
        NUMBER,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_new_number_runs_the_step_and_the_same_number_does_not(empty, way):
    check(empty, way)
