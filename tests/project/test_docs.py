"""The manual says what the product does: its examples run, its links lead somewhere, its reference is current."""

import os
import re
import shlex
import subprocess

import click
import pytest

import kubeflow_adapter
from kubeflow_adapter.cli import commands
from tests.support.servers import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))]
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


@pytest.mark.thorough
def test_the_examples_run_in_reading_order(empty):
    empty.write("job.yaml", JOB)
    empty.write("frugal.yaml", blocks(DOCS / "search.md", "yaml")[0][1])
    names = ("plain-kfp", "sweeps", "search", "steps", "questions", "python", "cache", "kfp", "cluster")
    pages = [DOCS / f"{name}.md" for name in names]
    assert {page for page in PAGES[1:] if blocks(page, "sh", "python")} == {*pages, DOCS / "production.md"}
    for language, text in (block for page in pages for block in blocks(page, "sh", "python")):
        if language == "python":
            empty.python(text)
        if "$BEST" in text:
            best, *_, other = empty.lineage.trials("tiny").ranked()
            text = text.replace("$BEST", best.name).replace("$OTHER", other.name)
        for words in commands_in(text):
            assert "Warning" not in empty.cli(*words).err
    assert all((empty / name).stat().st_size for name in ("trials.csv", "report.html", "tiny.yaml", "katib.yaml"))


@pytest.mark.thorough
def test_the_weeks_after_a_sweep_go_as_their_page_says(empty):
    page, printed = DOCS / "production.md", []
    for line in (line for _, text in blocks(page, "sh") for line in text.replace("\\\n", "").splitlines()):
        if words := commands_in(line):
            printed.append(empty.cli(*words[0]).out)
        else:
            subprocess.run(line, shell=True, cwd=empty.folder, check=True)
    assert [trial.earlier_code for trial in empty.lineage.trials("tiny@local-1").trials] == [True] * 7 + [False]
    tuned, retrained, restored = (file.read_text() for file in sorted(empty.folder.glob("serving/*/line.json")))
    assert tuned == restored != retrained
    assert all(words in "".join(printed) for words in ("Tuned by the sweep tiny", "Rolled back by", "Freed "))

    # No KFP backend is here, so this checks only that the SDK has these calls, and that the file was written.
    ((_, recurring),) = blocks(page, "python")
    empty.python(f"import kfp, unittest.mock\nkfp.Client = unittest.mock.create_autospec(kfp.Client)\n{recurring}")
    assert re.search(r'"(\w+.yaml)"', recurring)[1] in os.listdir(empty.folder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_command_parses_and_each_link_leads_somewhere(page):
    for name, *words in (words for _, text in blocks(page, "sh", "console") for words in commands_in(text)):
        commands.commands[name].make_context(name, words)
    for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text()):
        text = (page.parent / target).read_text(errors="replace")
        assert not anchor or anchor in map(anchor_of, re.findall(r"^#+ (.*)", text, re.MULTILINE))


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_every_public_name_is_in_the_reference():
    text = (DOCS / "python.md").read_text()
    names = [*kubeflow_adapter.__all__, *(name for name in vars(kubeflow_adapter.Lineage) if name[0] != "_")]
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []


def test_the_command_reference_is_current():
    page, marker = DOCS / "commands.md", "<!-- The rest is written from the commands' own help. -->\n"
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
