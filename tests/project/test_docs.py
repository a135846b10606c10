"""The manual says what the product does: its examples run, its links lead somewhere, its reference is current."""

import inspect
import os
import re
import shlex
import subprocess
from pathlib import Path

import click
import pytest

import kubeflow_adapter
from kubeflow_adapter import components
from kubeflow_adapter.cli import commands
from kubeflow_adapter.sweep import local
from tests.support.servers import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.rglob("*.md"))]
ON_DIGITS = sorted(DOCS.glob("guide/[1-5]-*.md"))
OF_REFERENCE = ("experiment", "steps", "questions", "python", "cache", "tfx-on-kfp")
ON_TINY = [DOCS / "guide/7-tfx.md", *(DOCS / f"reference/{name}.md" for name in OF_REFERENCE)]
# No KFP backend is here, so this checks only that the SDK has the calls that a page makes.
NO_BACKEND = "import kfp, unittest.mock\nkfp.Client = unittest.mock.create_autospec(kfp.Client)\n"
JOB = """\
    kind: Job
    spec: {template: {spec: {containers: [{name: train, image: registry/train:1}]}}}
"""


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


def commands_in(text):
    lines = (line.removeprefix("$ ").partition(" | ")[0] for line in text.replace("\\\n", "").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("kubeflow-adapter ")]


def follow(workspace, pages, experiment):
    """Do as these pages say, and return what the commands printed."""
    printed = []
    for page, language, text in ((one, *block) for one in pages for block in blocks(one, "sh", "python", "yaml")):
        if language == "yaml" and "name: frugal" in text:
            workspace.write("frugal.yaml", text)
        elif language == "python":
            workspace.python(NO_BACKEND * ("kfp.Client" in text) + text)
        elif language == "sh":
            if "$BEST" in text:
                best, *_, other = workspace.lineage.trials(experiment).ranked()
                text = text.replace("$BEST", best.name).replace("$OTHER", other.name)
            for line in text.replace("\\\n", "").splitlines():
                if words := commands_in(line):
                    done = workspace.cli(*words[0])
                    assert "Warning" not in done.err, (page.name, line)
                    printed.append(done.out)
                else:
                    subprocess.run(line, shell=True, cwd=workspace.folder, check=True)
    return "".join(printed)


def test_every_page_with_an_example_is_followed():
    assert {page for page in PAGES[1:] if blocks(page, "sh", "python")} == {*ON_DIGITS, *ON_TINY}


@pytest.mark.thorough
def test_the_guide_can_be_typed_from_start_to_end(empty):
    printed = follow(empty, ON_DIGITS, "digits")
    assert [len(sweep.trials) for sweep in empty.lineage.experiments()] == [12 + 2, 2, 6]
    assert all((empty / name).stat().st_size for name in ("trials.csv", "report.html", "trace.mmd"))
    best = empty.lineage.trials("digits").best_trial
    assert (empty / "serving/model.joblib").read_bytes() == Path(best.model).read_bytes()
    assert all(words in printed for words in ("28 steps computed, 32 reused", "strength: 2.0 -> 5.0", "Freed "))
    (dry_run,) = [text for _, text in blocks(ON_DIGITS[0], "console") if text.startswith("Parameters")]
    assert dry_run in printed


@pytest.mark.thorough
def test_the_examples_of_the_reference_follow_on_from_the_guide(empty):
    empty.write("job.yaml", JOB)
    follow(empty, ON_TINY, "tiny")
    assert all((empty / name).stat().st_size for name in ("tiny.yaml", "katib.yaml", "injected.yaml"))
    (recurring,) = [text for _, text in blocks(DOCS / "reference/tfx-on-kfp.md", "python") if "kfp.Client" in text]
    assert re.search(r'"(\w+.yaml)"', recurring)[1] in os.listdir(empty.folder)


def test_each_call_that_the_manual_shows_has_those_arguments():
    owners = (kubeflow_adapter, kubeflow_adapter.search, kubeflow_adapter.Lineage, components, local)
    known = {name: getattr(owner, name) for owner in reversed(owners) for name in dir(owner) if name[0] != "_"}
    known |= {name: getattr(components, name) for name in components.__all__}
    checked = 0
    for page in PAGES:
        for name, given in re.findall(r"`(?:[a-z_.]+\.)?(\w+)\(([^`]*?)\)(?:`|\.run\()", page.read_text()):
            if callable(known.get(name)) and name not in ("TrialContext", "list"):
                words = re.findall(r"(?:^|, )(\w+)=", re.sub(r"\(.*\)", "", given))
                parameters = inspect.signature(known[name]).parameters
                if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
                    assert set(words) <= set(parameters), (page.name, name)
                    checked += len(words)
    assert checked > 20


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_each_command_parses_and_each_link_leads_somewhere(page):
    for name, *words in (words for _, text in blocks(page, "sh", "console") for words in commands_in(text)):
        commands.commands[name].make_context(name, words)
    for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text()):
        text = (page.parent / target).read_text(errors="replace")
        assert not anchor or anchor in map(anchor_of, re.findall(r"^#+ (.*)", text, re.MULTILINE))


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_every_public_name_is_in_the_reference():
    text = (DOCS / "reference/python.md").read_text()
    names = [*kubeflow_adapter.__all__, *(name for name in vars(kubeflow_adapter.Lineage) if name[0] != "_")]
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []


def test_the_command_reference_is_current():
    page, marker = DOCS / "reference/commands.md", "<!-- The rest is written from the commands' own help. -->\n"
    listed = {name: command for name, command in commands.commands.items() if not command.hidden}
    rows, options = [], {}
    for name, command in listed.items():
        arguments = [p for p in command.params if isinstance(p, click.Argument)]
        shown = [(p.metavar or p.name.upper()) if p.required else f"[{p.name.upper()}]" for p in arguments]
        rows.append(f"| `{' '.join([name, *shown])}` | {' '.join(command.help.split())} |")
        for option in (p for p in command.params if isinstance(p, click.Option) and not p.hidden):
            value = option.metavar or "\\|".join(getattr(option.type, "choices", ()))
            usage = f"{', '.join(option.opts)} {value}".strip()
            options.setdefault(f"| `{usage}` | {option.help}", []).append(name)
    lines = ["", "## Commands", "", "| Command | What it does |", "|---|---|", *rows]
    lines += ["", "## Options", "", "| Option | Meaning | On |", "|---|---|---|"]
    lines += [f"{option} | {', '.join(names)} |" for option, names in options.items()]
    current = page.read_text().partition(marker)[0] + marker + "\n".join(lines) + "\n"
    if os.environ.get("UPDATE_GOLDEN"):
        page.write_text(current)
    assert page.read_text() == current
