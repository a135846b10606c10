"""A grammar of ways to carry a number to a step. A chain starts at a source, and passes through a few modules.

Each module takes the number from the one before it by some route, and holds it in some way. In the texts, `<E>` is
the expression that gives the number, `<M>` a module, `<X>` the name that it holds, and `<K>` a name that is unique.
"""

from dataclasses import dataclass, field

HEADER = """\
import dataclasses, functools, importlib, json, os, pickle, runpy, subprocess, sys, threading, types
import urllib.request
from pathlib import Path
import numpy, pyarrow, shelf, yaml
HERE = Path(__file__).parent
def sh(line): return int(subprocess.check_output(line, shell=True, cwd=HERE))
"""

# The file that has the number, its text, and the expression that reads it. Without a file, that is the number itself.
SOURCES = {
    "literal": (None, None, "@@"),
    "variable": ("$<K>", "@@", "int(os.environ['<K>'])"),
    "text": ("<K>.txt", "@@", "int((HERE / '<K>.txt').read_text())"),
    "json": ("<K>.json", '{"n": @@}', "json.load(open(HERE / '<K>.json'))['n']"),
    "yaml": ("<K>.yaml", "n: @@", "yaml.safe_load((HERE / '<K>.yaml').read_text())['n']"),
    "numpy": ("<K>.csv", "@@", "int(numpy.loadtxt(HERE / '<K>.csv'))"),
    "name of a file": ("<K>/@@", "", "int(os.listdir(HERE / '<K>')[0])"),
    "file that exists": ("<K>/@@", "", "next(n for n in range(3) if (HERE / '<K>' / str(n)).exists())"),
    "native reader": ("<K>.bin", "@@", "int(pyarrow.OSFile(f'{HERE}/<K>' + '.bin').read())"),
    "link to a file": ("<K>.target", "@@", "int((HERE / '<K>.link').read_text())"),
    "link that moves": ("<K>.link", "-> <K>.@@", "int(pyarrow.OSFile(str(HERE / '<K>.link')).read())"),
    "server": ("/<K>", "@@", "int(urllib.request.urlopen(os.environ['SERVICE'] + '<K>').read())"),
}
IN_A_CHILD = {
    "child that reads a file": ("<K>/n", "@@", "sh('cd <K> && cat n')"),
    "child that lists a folder": ("<K>/@@", "", "sh('ls <K>')"),
    "child that reads through a link": ("<K>.target", "@@", "sh('cat <K>.link')"),
    "shell script": ("<K>.sh", "echo @@", "sh('sh <K>.sh')"),
    "module of a script": ("<K>_module.py", "N = @@", "sh(sys.executable + ' -BS <K>_job.py')"),
    "variable of a script": ("$<K>", "@@", "sh('sh <K>_echo.sh')"),
    "child that asks a server": ("/<K>", "@@", "sh(sys.executable + ' -BS <K>_fetch.py')"),
}
SOURCES |= IN_A_CHILD
FETCHED = ("server", "child that asks a server")
# The files that some sources need beside the one with the number. A text that starts with `->` makes a link.
BESIDE = {
    "link to a file": {"<K>.link": "-> <K>.target"},
    "child that reads through a link": {"<K>.link": "-> <K>.target"},
    "link that moves": {f"<K>.{number}": str(number) for number in range(3)},
    "module of a script": {"<K>_job.py": "import <K>_module\nprint(<K>_module.N)"},
    "variable of a script": {"<K>_echo.sh": "echo $<K>"},
    "child that asks a server": {
        "<K>_fetch.py": "import os, socket\ns = socket.create_connection(('127.0.0.1', os.environ['SERVICE'][17:-1]))\n"
        "s.send(b'GET /<K> HTTP/1.0\\n\\n')\nprint(s.makefile().read()[-1])"
    },
}

# The statements that define X, and how the number is had from X.
HOLDERS = {
    "constant": ("X = <E>", "<X>"),
    "dict": ("X = {'a': {'n': <E>}, 'b': 0}", "<X>['a']['n']"),
    "dict filled later": ("X = {}\nX.update(n=<E>)", "<X>.get('n')"),
    "list": ("X = [0, (<E>,)]", "<X>[1][0]"),
    "array": ("X = numpy.array([<E>])", "int(<X>[0])"),
    "namespace": ("X = types.SimpleNamespace(n=<E>)", "<X>.n"),
    "dataclass": ("@dataclasses.dataclass\nclass C:\n    n: int\nX = C(<E>)", "<X>.n"),
    "class attribute": ("class B:\n    n = <E>\nclass X(B): pass", "<X>.n"),
    "closure": ("def make(n): return lambda: n\nX = make(<E>)", "<X>()"),
    "default": ("def X(n=<E>): return n", "<X>()"),
    "partial": ("X = functools.partial(int, <E>)", "<X>()"),
    "function": ("def X(): return <E>", "<X>()"),
    "generator": ("def X(): yield <E>", "next(<X>())"),
    "table of functions": ("X = {'f': lambda: <E>}", "<X>['f']()"),
    "property": ("class C:\n    @property\n    def n(self): return <E>\nX = C()", "<X>.n"),
    "cache": ("@functools.cache\ndef X(): return <E>", "<X>()"),
    "filled cache": ("@functools.cache\ndef X(): return <E>\nN = X()", "<X>()"),
    "callback": ("@shelf.register('<K>')\ndef g(): return <E>\nX = '<K>'", "shelf.get(<X>)()"),
    "plugin": ("class <K>(shelf.Plugin):\n    def n(self): return <E>\nX = '<K>'", "shelf.get(<X>)().n()"),
}
# A step that reaches one of these counts all that loading read.
UNREADABLE = {
    "attribute dict": ("class A(dict): __getattr__ = dict.__getitem__\nX = A(n=<E>)", "<X>.n"),
    "thread local": ("class L(threading.local): pass\nX = L()\nX.n = <E>", "<X>.n"),
}
# These hand a function to a library, which widens the key of every step.
CALLED_BACK = ("callback", "plugin")
# So do these, or they count for every step by their values.
HANDED_OVER = {
    "setting": ("shelf.put('<K>', <E>)\nX = '<K>'", "shelf.get(<X>)"),
    "setting whose result is kept": ("X = shelf.put('<K>', <E>)", "shelf.get(<X>)"),
    "setting in a condition": ("if shelf.put('<K>', <E>): X = '<K>'", "shelf.get(<X>)"),
    "setting in a lambda": ("X = '<K>_HIDDEN'\n(lambda: shelf.hide(X, <E>))()", "shelf.get(<X>)"),
    "setting by a method": (
        "class C:\n    def apply(self, n): shelf.STATE['<K>'] = n\nC().apply(<E>)\nX = '<K>'",
        "shelf.get(<X>)",
    ),
    "setting in native code": ("shelf.STATE.update(<K>=<E>)\nX = '<K>'", "shelf.get(<X>)"),
    "setting in native code, in a condition": ("if not shelf.STATE.update(<K>=<E>): X = '<K>'", "shelf.get(<X>)"),
    "setting in native code, in an argument": ("X = '<K>' + str(shelf.STATE.update(<K>=<E>))[:0]", "shelf.get(<X>)"),
    "setting by a loop": ("for shelf.STATE['<K>'] in [<E>]:\n    X = '<K>'", "shelf.get(<X>)"),
    "setting in a thread": (
        "import threading\nT = threading.Thread(target=shelf.put, args=('<K>', <E>))\nT.start()\nT.join()\nX = '<K>'",
        "shelf.get(<X>)",
    ),
    "environment": ("os.environ['<K>'] = str(<E>)\nX = '<K>'", "int(os.environ[<X>])"),
}

# The import that the next module needs, and its expression for X.
ROUTES = {
    "import": ("import <M>", "<M>.X"),
    "from": ("from <M> import X as <M>_X", "<M>_X"),
    "local import": ("def <M>_X():\n    from <M> import X\n    return X", "<M>_X()"),
    "getattr": ("import <M>", "getattr(<M>, 'x'.upper())"),
    "by name": ("", "importlib.import_module('<M>').X"),
    "by name, once loaded": ("import <M> as _", "sys.modules['<M>'].X"),
    "pickle": ("", "pickle.loads(b'c<M>\\nX\\n.')"),
    "run by path": ("", "runpy.run_path(str(HERE / '<M>.py'))['X']"),
    "eval": ("import <M>", "eval('<M>.X')"),
}


@dataclass
class Chain:
    """
    Attributes:
        files: Each name with its text. `@@` in either is the number, and a name that starts with `$` is a variable.
            One that starts with `/` is a path on the service.
        links: The rules that it was made by.
    """

    files: dict = field(default_factory=dict)
    links: list = field(default_factory=list)

    def uses(self, rules):
        return any(link in rules for link in self.links)


def chain(chance, name):
    """The module `name` of a random chain has a function `f`, which gives the number."""
    made = Chain(links=[chance.choice(list(SOURCES))])
    file, text, expression = (part and part.replace("<K>", f"{name}_source") for part in SOURCES[made.links[0]])
    if file:
        made.files[file] = text
    for beside in BESIDE.get(made.links[0], {}).items():
        file, text = (part.replace("<K>", f"{name}_source") for part in beside)
        made.files[file] = text
    imports, holders = "", HOLDERS | UNREADABLE | HANDED_OVER
    for position in range(chance.randint(0, 3)):
        module, holder, route = f"{name}_{position}", chance.choice(list(holders)), chance.choice(list(ROUTES))
        statements, access = (part.replace("<K>", module.upper()) for part in holders[holder])
        made.files[f"{module}.py"] = f"{HEADER}{imports}\n{statements.replace('<E>', expression)}\n"
        imports, reference = (part.replace("<M>", module) for part in ROUTES[route])
        expression = access.replace("<X>", reference)
        made.links += [holder, route]
    made.files[f"{name}.py"] = f"{HEADER}{imports}\ndef f(): return {expression}\n"
    return made
