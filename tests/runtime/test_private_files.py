"""A step in a trial cannot change what others see, and its score is the one that it would get alone."""

import os
import random
import re
import shutil
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

from tests.cache.watching.test_watcher import OFF, one_step
from tests.support import clouds, plain
from tests.support.plain import PLAIN, value_of
from tests.support.shop import tree
from tests.support.workspace import Workspace, choices

STEPS = """
@component
def first(shared: int, where: str):
    import os, shutil, subprocess, tempfile, time
    from pathlib import Path
    print("first", os.getpid(), file=open("calls.log", "a"), flush=True)
    n = shared
{first}

@component
def second(x: int, where: str):
    import os, shutil, subprocess, tempfile, time
    from pathlib import Path
    n = x
{second}
    time.sleep(0.3)

@component
def third(where: str, metrics: Output[Metrics]):
    import os, shutil, subprocess, tempfile, time
    from pathlib import Path
    metrics.log_metric("score", {third})

@dsl.pipeline
def p(x: int = 0, shared: int = 1, where: str = "data"):
    third(where=where).after(second(x=x, where=where).after(first(shared=shared, where=where)))
"""


def chain(workspace, first="pass", second="pass", third="0"):
    first, second = (textwrap.indent(textwrap.dedent(body).strip(), "    ") for body in (first, second))
    workspace.experiment(choices("x", 2, 3, 4))
    return plain.write(workspace, STEPS.format(first=first, second=second, third=third))


def scores(workspace, *options, **variables):
    trials = workspace.sweep(*options, pipeline=PLAIN, **variables).json["trials"]
    return {trial["parameters"]["x"]: trial["metrics"].get("score", trial["error"]) for trial in trials}


def sh(line):
    return f"subprocess.run(f{line!r}, shell=True, check=True)"


def sh_number(line):
    return f"int(subprocess.check_output(f{line!r}, shell=True))"


# Ways to leave the number `n` at the path P, each with a way to find it there.
WAYS = [
    ("Path(P).write_text(str(n))", "int(Path(P).read_text())"),
    ("Path(P + '.new').write_text(str(n)); os.replace(P + '.new', P)", "int(open(P).read())"),
    (
        "shutil.rmtree(P, ignore_errors=True); os.makedirs(P); [Path(P, str(i)).touch() for i in range(n)]",
        "len(os.listdir(P))",
    ),
    (sh("rm -rf {P}; mkdir -p {P}/a && cd {P}/a && echo {n} > ../n"), sh_number("cd {P} && cat a/../n")),
    (sh("printf '#!/bin/sh\\necho {n}\\n' > {P}; chmod +x {P}"), sh_number("$(realpath {P})")),
    (sh("echo {n} > {P}.{n}; ln -sf $(basename {P}.{n}) {P}"), "int(Path(P).read_text())"),
    (
        "import sqlite3; sqlite3.connect(P).executescript(f'drop table if exists t; create table t as select {n}')",
        "__import__('sqlite3').connect(P).execute('select * from t').fetchone()[0]",
    ),
    (sh("rm -f {P}; for i in $(seq {n}); do echo >> {P}; done"), sh_number("wc -l < {P}")),
]
PLACES = ["'NAME'", "'old/NAME'", "os.path.abspath('NAME')", "os.path.join(tempfile.gettempdir(), 'NAME')"]
ONLY_WATCHED = ["where + '/NAME'", "'../NAME'"]


def test_by_the_coarse_rule_a_step_that_names_its_own_file_to_a_shell_is_shared(light):
    chain(light, "P = os.path.abspath('a'); " + sh("echo {n} > {P}"), third="int(open('a').read())")
    assert (scores(light, **OFF), light.calls()) == ({2: 1, 3: 1, 4: 1}, {"first": 1})


@pytest.mark.parametrize("variables", [{}, OFF], ids=["watched", "coarse"])
def test_a_trial_never_runs_what_another_compiled_from_a_module_of_its_own(light, variables):
    # Each module has the same size and time, as when trials write theirs within one second.
    write = "Path('made.py').write_text(f'N = {n}'); os.utime('made.py', (1, 1))"
    chain(light, second=write, third=sh_number(f'{sys.executable} -c "import made; print(made.N)"'))
    (light / "__pycache__").mkdir()
    assert scores(light, PYTHONDONTWRITEBYTECODE="", **variables) == {2: 2, 3: 3, 4: 4}


@pytest.mark.thorough
@pytest.mark.parametrize("variables", [{}, OFF], ids=["watched", "coarse"])
def test_trials_that_share_files_at_random_get_the_scores_of_clean_runs(light, tmp_path, variables):
    """The long form: PIPELINES=100 .venv/bin/pytest tests/runtime/test_private_files.py -k at_random --timeout 0"""
    chance = random.Random(int(os.environ.get("SEED", 1)))
    for number in range(int(os.environ.get("PIPELINES", 2))):
        top = tmp_path / str(number)
        workspace = Workspace(top / "project", light._zygote)
        workspace.variables = variables | {"TMPDIR": str(top / "tmp")}
        workspace.write("old/kept", "as it was")
        (top / "tmp").mkdir()
        (top / "elsewhere").mkdir()
        bodies, terms = {"first": [], "second": []}, []
        for name in "abcd":
            (write, read), place = chance.choice(WAYS), chance.choice(PLACES + ([] if variables else ONLY_WATCHED))
            place = place.replace("NAME", name)
            for step in chance.choice([["first"], ["second"], ["first", "second"]]):
                bodies[step].append(f"P = {place}; {write}")
            terms.append(f"{10 ** len(terms)} * (lambda P: {read})({place})")
        chain(workspace, *("\n".join(bodies[step]) or "pass" for step in bodies), " + ".join(terms))
        where = ("--param", f"where={top}/elsewhere")
        if chance.random() < 0.5:
            workspace.run(*where, "--param", "x=9", "--param", "shared=8", pipeline=PLAIN)
        (workspace / "calls.log").write_text("")
        before = tree(top)

        swept = scores(workspace, *where)
        assert workspace.calls() == {"first": 1}
        (workspace / "calls.log").write_text("")
        assert tree(top) == before
        for x, score in swept.items():
            clean = workspace.run(*where, "--param", f"x={x}", "--no-cache", pipeline=PLAIN).steps["third"]
            assert [str(round(score))] == clean["metrics"]["score"], (workspace / PLAIN).read_text()


COMMANDS = [
    "echo N > A",
    "cat A",
    "mkdir A",
    "mkdir -p A/B",
    "rm A",
    "rm -r A",
    "rmdir A",
    "mv A B",
    "cp -a A copy && rm -rf B && mv copy B",  # A copy into itself would depend on the order of a listing.
    "cp -r A copy && mv copy B",
    "ln -s B A",
    "ls -A A",
    "cd A && ls -A . && echo N > n && cat ../a",
    "chmod 700 A && stat -c '%a %F' A | grep -v directory",
    "truncate -s 1 A",
    "test ! -d A && touch -d @N A && stat -Lc %Y A",
    "sed -i s/1/N/ A",
    "find A -printf '%p %y\\n' | sort",
    "tar cf - A | tar tf - | sort",
    "readlink A",
]


def test_a_step_cannot_tell_its_private_files_from_real_ones(light, tmp_path):
    """The long form: SCRIPTS=300 .venv/bin/pytest tests/runtime/test_private_files.py -k cannot_tell --timeout 0"""
    chance, count = random.Random(int(os.environ.get("SEED", 1))), int(os.environ.get("SCRIPTS", 6))
    names = ["a", "b", "d", "d/a", "d/e", "d/e/a", "n", "n/a", "link", "link/a"]
    halves = [[], []]
    for number in range(count):
        for name in ("a", "d/a", "d/e/a"):
            light.write(f"{number}/{name}", f"1 {name}\n")
        (light / f"{number}/link").symlink_to("d")
        for half in halves:
            for _ in range(12):
                words = {"A": chance.choice(names), "B": chance.choice(names), "N": str(chance.randrange(2, 99))}
                command = "".join(words.get(part, part) for part in _parts(chance.choice(COMMANDS)))
                half.append(f"echo '#' {number} {command!r}; (cd {number} && {command}) 2>/dev/null; echo $?")
    for name, half in zip(("one.sh", "two.sh"), halves, strict=True):
        light.write(name, "\n".join(half))
    plain.write(
        light,
        """
        @component
        def shell(script: str, metrics: Output[Metrics]) -> str:
            import subprocess
            return subprocess.run(["sh", script], stdout=subprocess.PIPE, text=True).stdout

        @component
        def last(metrics: Output[Metrics]):
            metrics.log_metric("score", 1)

        @dsl.pipeline
        def p():
            last().after(shell(script="two.sh").after(shell(script="one.sh")))
        """,
    )
    real, before = shutil.copytree(light.folder, tmp_path / "real", symlinks=True), tree(light.folder)
    expected = [
        subprocess.run(["sh", name], cwd=real, stdout=subprocess.PIPE, text=True) for name in ("one.sh", "two.sh")
    ]

    steps = light.run("--isolated", "--run-id", "tried", pipeline=PLAIN).steps
    for step, done in zip(("shell-2", "shell"), expected, strict=True):
        pairs = zip(value_of(steps[step]).split("#"), done.stdout.split("#"), strict=True)
        assert not "".join(f"{ours}but really{theirs}" for ours, theirs in pairs if ours != theirs)
    assert tree(light.folder) == before
    light.cli("promote", PLAIN, "--trial", "tried")
    assert tree(light.folder) == tree(real)


def _parts(command):
    return re.split(r"(?<![-\w%])([ABN])\b", command)


@pytest.mark.parametrize("variables", [{}, OFF], ids=["watched", "coarse"])
def test_logs_trackers_and_caches_are_shared_and_settings_in_the_home_are_neither_changed_nor_stored(
    light, tmp_path, variables
):
    home = tmp_path / "home"
    (home / ".cache").mkdir(parents=True)
    writes = """
        os.makedirs("logs", exist_ok=True); print(n, file=open("logs/train.txt", "a"), flush=True)
        os.makedirs(f"mlruns/{n}"); Path(f"mlruns/{n}/meta").write_text("run")
        Path.home().joinpath(f".cache/{n}").write_text("weights")
        Path("checkpoint").write_text(str(n))
    """
    writes += "" if variables else "    Path.home().joinpath('.netrc').write_text('hunter2')"
    chain(light, second=writes, third="int(Path('checkpoint').read_text())")
    assert scores(light, HOME=str(home), **variables) == {2: 2, 3: 3, 4: 4}
    assert sorted((light / "logs/train.txt").read_text().split()) == ["2", "3", "4"]
    assert {path.parent.name for path in light.folder.glob("mlruns/*/meta")} == {"2", "3", "4"}
    assert set(tree(home)) == {".cache", ".cache/2", ".cache/3", ".cache/4"}
    assert not list(light.folder.rglob(".netrc")) and not (light / "checkpoint").exists()


def test_what_cannot_be_private_is_stopped_before_it_happens_until_it_is_allowed(light, tmp_path):
    chain(light, second=f"try:\n    open('{tmp_path}/outside/file', 'w').write(str(n))\nexcept OSError:\n    pass")
    options = ("sweep", PLAIN, "experiment.yaml")
    (tmp_path / "outside").mkdir()
    light.variables = OFF
    error = light.cli(*options, status=2).err.splitlines()[-1]
    assert f"{tmp_path}/outside/file" in error and "--allow second" in error
    assert not (tmp_path / "outside/file").exists()
    light.cli(*options, "--allow", "second")
    assert (tmp_path / "outside/file").read_text() in "234"


def test_without_the_watcher_a_command_that_names_a_temporary_file_is_stopped(light, tmp_path):
    chain(light, second=sh(f"echo {{n}} > {tmp_path}/model"))
    assert f"{tmp_path}/model" in light.cli("sweep", PLAIN, "experiment.yaml", status=2, **OFF).err
    assert not (tmp_path / "model").exists()


def test_a_checkpoint_in_a_cache_is_no_other_trials(light, tmp_path):
    (tmp_path / "home/.cache").mkdir(parents=True)
    file = "Path.home().joinpath('.cache/model')"
    chain(light, second=f"{file}.write_text(str(n))", third=f"int({file}.read_text())")
    assert scores(light, HOME=str(tmp_path / "home")) == {2: 2, 3: 3, 4: 4}


def test_a_trial_is_not_scored_on_a_file_that_all_trials_append_to(light):
    chain(
        light, second="print(n, file=open('scores', 'a'), flush=True)", third="int(open('scores').read().split()[-1])"
    )
    error = light.cli("sweep", PLAIN, "experiment.yaml", status=2).err.splitlines()[-1]
    assert "third reads" in error and "/scores" in error


bucket = clouds.bucket

HANDING_OVER = """
@component
def train(x: int, model: Output[Model], metrics: Output[Metrics]):
    open("model.bin", "w").write(f"model-{x}")
    open("weights", "w").write(f"weights-{x}")
    model.uri = __import__("os").path.abspath("weights")
    metrics.log_metric("score", -abs(x - 3))

@component
def deploy(model: Input[Model]):
    open("served", "w").write(open("model.bin").read() + " " + open(model.path).read())

@dsl.pipeline
def p(x: int = 0):
    deploy(model=train(x=x).outputs["model"])
"""


def test_promote_gives_the_deploy_step_the_files_of_the_trial_and_gc_frees_the_others(light):
    hand_over_and_promote(light)


@pytest.mark.thorough
def test_so_it_does_with_a_root_in_a_bucket(light, bucket):
    light.variables = dict(bucket.variables)
    hand_over_and_promote(light, "--root", f"{bucket.url}/root")


def hand_over_and_promote(light, *options):
    plain.write(light, HANDING_OVER).experiment(choices("x", 2, 3, 4))
    light.sweep(*options, pipeline=PLAIN)
    freed = light.cli("gc", "--keep-best", "1", "--yes", "--json").json["folders"]
    assert sum("/private-files/" in folder["path"] for folder in freed) == 2
    light.promote(pipeline=PLAIN)
    assert (light / "served").read_text() == "model-3 weights-3"


def test_a_model_that_an_ordinary_run_left_in_the_folder_is_not_served_once_it_is_written_over(light):
    plain.write(light, HANDING_OVER.replace("    model.uri =", "    open(model.path, 'w').write(str(x))\n    #"))
    for x in (1, 2):
        light.run("--param", f"x={x}", pipeline=PLAIN)
    assert "model.bin has been written over" in light.refusal("rollback", PLAIN)
    assert (light / "served").read_text() == "model-2 2"


def test_a_tfx_step_has_private_files_too(toy):
    toy.edit(
        "pipeline.py",
        '    probe.enter("Train", rate)\n',
        '    Path("rate").write_text(str(rate))\n    probe.enter("Train", rate)\n',
    )
    toy.edit("pipeline.py", ".read_text()), rate)", '.read_text()), float(Path("rate").read_text()))')
    toy.experiment(choices("rate", 0.1, 0.2, 0.4))
    trials = toy.sweep(TOY_SECONDS="0.2").json["trials"]
    assert len({trial["metrics"]["score"] for trial in trials}) == 3 and not (toy / "rate").exists()


@pytest.mark.thorough
def test_no_step_changes_the_python_environment_even_in_an_ordinary_run(light):
    with zipfile.ZipFile(light / "tinyfit-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tinyfit.py", "ANSWER = 42\n")
        wheel.writestr("tinyfit-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tinyfit\nVersion: 1.0\n")
        wheel.writestr("tinyfit-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tinyfit-1.0.dist-info/RECORD", "")
    # If this fails, it is the task's own environment that is changed, and not the one that the tests run in.
    mine = light / ".mine"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", mine], check=True)
    (packages,) = mine.glob("lib/*/site-packages")
    one_step(
        light,
        f"""
        python("-m", "pip", "install", "-q", "--no-index", "--prefix", {str(mine)!r}, "tinyfit-1.0-py3-none-any.whl")
        sys.path.append({str(packages)!r})
        __import__("tinyfit").ANSWER
        """,
    )
    assert value_of(light.run(pipeline=PLAIN).steps["step"]) == "42"
    assert "packages_to_install" in light.cli("run", PLAIN, "--no-cache", status=2, **OFF).err
    assert not list(Path(packages).iterdir())
