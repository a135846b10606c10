"""Whichever library or process reads something, a change to it runs the step again, and nothing else does."""

import os
import py_compile
import signal
import sqlite3
import textwrap
from dataclasses import dataclass, field

import pytest

from kubeflow_adapter.cache.watching import seccomp
from tests.support import plain
from tests.support.plain import PLAIN, value_of
from tests.support.zygote import eventually

OFF = {"KUBEFLOW_ADAPTER_WATCH": "off"}

STEP = """
@component
def step(where: str) -> str:
    import os, subprocess, sys
    from pathlib import Path
    def sh(line): return subprocess.getoutput(line)
    def python(*words): return subprocess.check_output([sys.executable, *words], text=True)
{body}

@dsl.pipeline
def p(where: str = "data"):
    step(where=where)
"""


def one_step(workspace, body):
    *before, last = textwrap.dedent(body).strip().splitlines()
    plain.write(workspace, STEP.format(body=textwrap.indent("\n".join([*before, f"return str({last})"]), "    ")))


def outcome(workspace, *options, **variables):
    step = workspace.run(*options, pipeline=PLAIN, **variables).steps["step"]
    return step["state"], value_of(step).strip()


def parquet(path, number):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"n": [number]}), path)


def link_to(target):
    def make(path, number):
        path.unlink(missing_ok=True)
        path.symlink_to(target.replace("@@", str(number)))

    return make


def newest_if(wanted):
    def make(path, number):
        path.write_text(str(wanted))
        os.utime(path, (0, 9 if number == wanted else 5))

    return make


def program(path, number):
    path.write_text(f"#!/bin/sh\necho {number}")
    path.chmod(0o755)


@dataclass
class Way:
    """The step's body gives the number. `@@` in a file's name or text is the number, and `$N` names a variable."""

    body: str
    files: dict = field(default_factory=dict)
    holds_when_off: bool = True

    def write(self, workspace, number):
        for name, text in self.files.items():
            if name.startswith("$"):
                workspace.variables |= {name[1:].replace("@@", str(number)): text.replace("@@", str(number))}
                continue
            path = workspace / name.replace("@@", str(number))
            path.parent.mkdir(parents=True, exist_ok=True)
            if callable(text):
                text(path, number)
            else:
                path.write_text(text.replace("@@", str(number)))


NUMBER, BY_TIME = {"data/n": "@@"}, {"data/a": newest_if(1), "data/b": newest_if(2)}
WAYS = {
    "native reader": Way(
        "import pyarrow.parquet as q\nq.read_table(f'{where}/t.parquet')['n'][0]", {"data/t.parquet": parquet}
    ),
    "native reader, far away": Way(
        "import pyarrow\npyarrow.OSFile('.'.join(['', '', '']) + '/far').read().decode()", {"../far": "@@"}, False
    ),
    "script's data": Way(
        "python('t.py', where)", {"t.py": "import sys; print(open(sys.argv[1] + '/n').read())"} | NUMBER
    ),
    "module of a script in a shell": Way(
        "sh('sh go.sh')",
        {
            "go.sh": "cd lib && python3 t.py",
            "lib/t.py": "import m; print(m.N)",
            "lib/m.py": "N = @@ + 0 * @@" + " " * 3,
        },
    ),
    "module that comes to hide another": Way(
        "python('-c', 'import t')",
        {"t.py": "try:\n    import m2\n    print(2)\nexcept ImportError:\n    print(1)", "m@@.py": ""},
    ),
    "listing by a script": Way(
        "python('t.py')", {"t.py": "import pathlib; print(max(p.stem for p in pathlib.Path().glob('*.n')))", "@@.n": ""}
    ),
    "pattern in a shell": Way("sh('ls data/* | wc -l')", {"data/@@": ""}),
    "folder by its descriptor": Way(
        "os.read(os.open('n', os.O_RDONLY, dir_fd=os.open(where, os.O_RDONLY)), 9).decode()", NUMBER
    ),
    "another working folder": Way("sh('cd data && cat n')", NUMBER),
    "program": Way("sh('./tool')", {"tool": program}),
    "size": Way("os.stat(where + '/n').st_size", {"data/n": lambda path, number: path.write_text("x" * number)}),
    "time": Way("max(Path(where).iterdir(), key=os.path.getmtime).read_text()", BY_TIME),
    "time, in a shell": Way("sh('cat $(ls -t data/* | head -1)')", BY_TIME),
    "link that moves": Way("Path('now').read_text()", {"v1": "1", "v2": "2", "now": link_to("v@@")}),
    "name behind a link": Way("os.readlink('now')", {"1": "1", "2": "2", "now": link_to("@@")}),
    "above a link": Way("sh('cat in/../n')", {"data/deep/x": "", "in": link_to("data/deep")} | NUMBER),
    "link of its own making": Way("sh('d=$(mktemp -d); ln -s $PWD/data $d/l; cat $d/l/n; rm -r $d')", NUMBER),
    "one of very many looks": Way(
        "os.path.exists('/absent') + sum(os.path.exists(f'data/{n}') for n in range(1100))", {"data/@@": ""}
    ),
    "one of very many listings": Way(
        "sum(len(os.listdir(f'data/{n}')) for n in range(1100))",
        {
            "data/@@/x": lambda path, _: (
                [(path.parents[1] / str(n)).mkdir(exist_ok=True) for n in range(1100)] + [path.touch()]
            )
        },
    ),
    "hard link": Way("sh('ln data/n own; cat own; rm own')", NUMBER, False),
    "thread": Way(
        "from concurrent.futures import ThreadPoolExecutor as T\nT().submit(sh, 'cat data/n').result()", NUMBER
    ),
    "dot folder in the home": Way("sh('cat ~/.cache/rows/n')", {"../home/.cache/rows/n": "@@"}),
    "variable in a command line": Way("sh('echo $RATE')", {"$RATE": "@@"}),
    "variable in a script": Way("python('t.py')", {"t.py": "import os; print(os.getenv('rate'))", "$rate": "@@"}),
    "variable that comes to be set": Way("sh('sh go.sh')", {"go.sh": "echo ${RATE2:-1}", "$RATE@@": "2"}),
    "variable in a worker": Way(
        "import joblib\njoblib.Parallel(2)([joblib.delayed(lambda: os.environ['SCALE'])()])[0]", {"$SCALE": "@@"}
    ),
    "variable as bytes": Way("os.environb[b'RATE'].decode()", {"$RATE": "@@"}),
    "folder that it makes and removes": Way("sh('mkdir work; cp data/n work; cat work/*; rm -rf work')", NUMBER),
    "docstring": Way("import m\nm.f.__doc__", {"m.py": "def f():\n    '@@'"}),
}


@pytest.fixture
def light(light):
    light.variables = {"HOME": str(light / "../home"), "PYTHONDONTWRITEBYTECODE": "1"}
    return light


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_change_runs_the_step_and_an_unrelated_one_does_not(light, way):
    one_step(light, way.body)
    for number in (1, 2):
        way.write(light, number)
        assert outcome(light) == ("executed", str(number))
    if "glob" not in str(way.files):
        light.write("notes.txt", "")
        light.write("other.py", "")
    assert outcome(light, UNRELATED="1") == ("reused", "2")


@pytest.mark.thorough
@pytest.mark.parametrize("name", [name for name, way in WAYS.items() if way.holds_when_off])
def test_the_coarse_rule_sees_it_too(light, name):
    one_step(light, WAYS[name].body)
    for number in (1, 2):
        WAYS[name].write(light, number)
        assert outcome(light, **OFF) == ("executed", str(number))
    assert outcome(light, **OFF) == ("reused", "2")


@pytest.mark.parametrize("variables", [{}, OFF], ids=["on", "off"])
def test_rows_that_are_only_in_a_databases_log_count(light, variables):
    one_step(light, "import sqlite3\nsqlite3.connect('t.db').execute('select count(*) from t').fetchone()[0]")
    sqlite3.connect(light / "t.db").executescript("pragma journal_mode=wal; create table t(n)").connection.close()
    assert outcome(light, **variables) == ("executed", "0")
    writer = sqlite3.connect(light / "t.db", isolation_level=None)
    for number in (1, 2):
        writer.execute("insert into t values (0)")
        assert outcome(light, **variables) == ("executed", str(number))


def test_a_comment_in_a_script_and_its_compiled_files_do_not_count(light):
    one_step(light, "python('t.py')")
    light.write("t.py", "import m; print(m.N)")
    light.write("m.py", "N = 1")
    light.variables["PYTHONDONTWRITEBYTECODE"] = ""
    first = os.stat(light / "m.py")
    outcome(light), outcome(light, "--force", "step")
    light.write("m.py", "N = 1  # One.")
    assert outcome(light) == ("reused", "1")
    light.write("m.py", "N = 2")
    os.utime(light / "m.py", ns=(first.st_atime_ns, first.st_mtime_ns))  # As within the same second.
    assert outcome(light) == ("executed", "2")


@pytest.mark.parametrize("variables", [{}, OFF], ids=["on", "off"])
def test_a_child_runs_the_source_and_not_what_was_compiled_before_an_edit(light, variables):
    one_step(light, "python('t.py')")
    light.write("t.py", "import m; print(m.N)")
    light.write("m.py", "N = 1")
    light.variables["PYTHONDONTWRITEBYTECODE"] = ""
    first = os.stat(light / "m.py")
    assert outcome(light, **variables) == ("executed", "1")
    py_compile.compile(light / "m.py")
    light.write("m.py", "N = 2")
    os.utime(light / "m.py", ns=(first.st_atime_ns, first.st_mtime_ns))  # As within the same second.
    assert outcome(light, **variables) == ("executed", "2")
    assert outcome(light, **variables) == ("reused", "2")


def test_a_first_download_into_the_home_counts_as_it_was_left(light):
    one_step(light, "sh('f=~/.cache/hub/w; [ -f $f ] || { mkdir -p ~/.cache/hub; echo 1 > $f; }; cat $f')")
    (light / "../home").mkdir()
    assert [outcome(light), outcome(light)] == [("executed", "1"), ("reused", "1")]
    light.write("../home/.cache/hub/w", "2")
    assert outcome(light) == ("executed", "2")
    assert outcome(light, HOME=str(light / "empty"), KFP_POD_NAME="pod") == ("reused", "2")


def test_a_file_that_is_handed_on_by_a_fixed_path_is_written_again(light):
    plain.write(
        light,
        """
        @component
        def prepare(x: int):
            import os
            os.system(f"echo {x} > clean.tmp && mv clean.tmp clean.csv")

        @component
        def step() -> str:
            return open("clean.csv").read()

        @dsl.pipeline
        def p(x: int):
            step().after(prepare(x=x))
        """,
    )
    assert [outcome(light, "--param", f"x={x}")[1] for x in (1, 2, 1)] == ["1", "2", "1"]


def test_a_new_version_of_what_a_library_requires_runs_the_step(light):
    def install(name, version, requires=""):
        light.write(f"../site-packages/{name}-{version}.dist-info/RECORD", f"{name}.py,,\n")
        light.write(f"../site-packages/{name}-{version}.dist-info/METADATA", requires)
        light.write(f"../site-packages/{name}.py", "")

    one_step(light, "__import__('up' + 'per').__name__")
    install("upper", 1, "Requires-Dist: lower>=1\nRequires-Dist: spare; extra == 'all'")
    script = f"""
        import sys
        from kubeflow_adapter import LocalDagRunner
        sys.path.append({str((light / "../site-packages").resolve())!r})
        print(LocalDagRunner().run("pipeline.py")["step"].reason)
    """
    install("lower", 1), install("spare", 1), light.python(script)
    for name, reason in [("spare", "computed by"), ("lower", "library lower: 1 -> 2")]:
        (light / f"../site-packages/{name}-1.dist-info").rename(light / f"../site-packages/{name}-2.dist-info")
        assert light.python(script).out.splitlines()[-1].startswith(reason)


def test_another_path_that_leads_to_another_program_runs_the_step(light):
    one_step(light, "sh('tool')")
    for number in (1, 2):
        (light / f"../v{number}").mkdir()
        program(light / f"../v{number}/tool", number)
        assert outcome(light, PATH=f"{light.folder.parent}/v{number}:{os.defpath}") == ("executed", str(number))


def test_a_child_that_goes_through_the_environment_depends_on_all_of_it(light):
    one_step(light, "sh('printenv | grep -c ^HP_')")
    assert [outcome(light, HP_A="1"), outcome(light, HP_A="1", HP_B="1")] == [("executed", "1"), ("executed", "2")]


def test_what_a_trial_read_back_from_a_fixed_path_is_not_trusted_elsewhere(light):
    one_step(light, "Path('own').write_text(where)\nPath('own').read_text()")
    light.run("--allow", "step", pipeline=PLAIN, KATIB_TRIAL_NAME="a", KATIB_EXPERIMENT_NAME="e")
    assert outcome(light, KATIB_TRIAL_NAME="b", KATIB_EXPERIMENT_NAME="e")[0] == "reused"
    assert [outcome(light)[0], outcome(light)[0]] == ["executed", "reused"]


def test_a_password_in_a_command_line_is_not_stored(light):
    one_step(light, "sh('true ' + open('../token').read())")
    light.write("../token", "S3CRET_TOKEN")
    outcome(light)
    assert b"S3CRET" not in (light / ".kubeflow-adapter/metadata.sqlite").read_bytes()


def test_a_shell_with_jobs_is_not_interrupted(light):
    one_step(light, "sh('for i in $(seq 150); do true & [ -e data/n ] && : < data/n || echo lost; done; wait')")
    light.write("data/n", "")
    assert outcome(light) == ("executed", "")


def test_a_server_that_a_step_leaves_running_can_still_open_files(light):
    loop = "echo $$ > pid; until [ -e go ]; do sleep 0.1; done; cat go > done"
    one_step(light, f"subprocess.Popen(['sh', '-c', {loop!r}], start_new_session=True).pid")
    _, pid = outcome(light)
    try:
        light.write("go", "yes")
        eventually(lambda: (light / "done").exists() and (light / "done").read_text() == "yes", 20)
    except AssertionError:
        os.kill(int(pid), signal.SIGKILL)
        raise


def test_doctor_and_why_say_which_watcher_is_in_use(light):
    one_step(light, "1")
    for variables, words in [({}, "system calls"), (OFF, "the coarse rule, since KUBEFLOW_ADAPTER_WATCH is off")]:
        run_id = light.run("--force", "step", pipeline=PLAIN, **variables).json["run_id"]
        assert words in light.cli("why", run_id, "step").out
        assert words in light.cli("doctor", **variables).out
    assert "Set it to on or off" in light.refusal("run", PLAIN, KUBEFLOW_ADAPTER_WATCH="no")


def test_where_the_kernel_gives_no_listener_the_coarse_rule_stands_in(light):
    """A process can have only one, so a command that a watched step starts gets none."""
    one_step(light, "python('-m', 'kubeflow_adapter', 'run', 'inner/pipeline.py', '--json', '--store', 'in.db')")
    light.write("inner/pipeline.py", plain.PRELUDE + STEP.format(body="    return ''"))
    assert "the coarse rule, since the kernel refused a seccomp listener" in outcome(light)[1]


@pytest.mark.parametrize("machine", seccomp.MACHINES.values(), ids=seccomp.MACHINES)
def test_the_filter_stops_the_calls_that_we_follow_and_no_others(machine):
    def verdict(number, *arguments, architecture=machine.architecture):
        data, lines, position = {0: number, 4: architecture}, seccomp.program_for(machine), 0
        data |= {16 + 8 * place: value for place, value in enumerate(arguments)}
        while (line := lines[position])[0] != 6:
            if line[0] == 0x20:
                loaded = data.get(line[3], 0)
            else:
                position += line[1] if (loaded == line[3] if line[0] == 0x15 else loaded & line[3]) else line[2]
            position += 1
        return {0x7FFF0000: "allow", 0x7FC00000: "notify"}.get(line[3], "fail")

    numbers = {name: number for number, name in machine.names.items()}
    stopped = {number for number in range(500) if verdict(number, 17, 0, 0, 0, 0, 16) == "notify"}
    assert stopped == set(machine.names)
    assert [verdict(numbers["newfstatat"], 3, 0, 0, 0x1000), verdict(numbers["sendto"])] == ["allow", "allow"]
    assert [verdict(425), verdict(1, architecture=3)] == ["fail", "notify"]


@pytest.mark.parametrize(("column", "header"), [(0, "x86_64-linux-gnu/asm/unistd_64.h"), (1, "asm-generic/unistd.h")])
def test_the_numbers_of_the_calls_are_those_of_the_kernels_headers(column, header):
    if not (os.path.exists(path := f"/usr/include/{header}") or os.environ.get("CI")):
        pytest.skip("The kernel's headers are not installed.")
    with open(path) as file:
        lines = [line.split() for line in file if line.startswith("#define __NR")]
    known = {name.split("_", 3)[3]: int(number) for _, name, number, *_ in lines if number.isdigit()}
    known.setdefault("fchmodat2", 452)  # It came with Linux 6.6, and has one number everywhere.
    ours = {name: both[column] for name, both in seccomp.CALLS.items() if both[column] is not None}
    assert ours == {name: known.get(name, known.get(name.removeprefix("new"))) for name in ours}
