"""What `make demo` and `make test` say on a machine that lacks something, before they install anything."""

import os
import shutil
import subprocess

import pytest

from tests.support.servers import REPOSITORY

BASIC = ("dirname", "mktemp", "rm", "uname", "getconf", "sed", "mkdir")


@pytest.mark.parametrize(
    ("programs", "message"),
    [(BASIC, "needs a C++ compiler"), ((*BASIC, "c++"), "Install it, or else uv or micromamba")],
    ids=["no compiler", "no way to get Python"],
)
def test_what_is_missing_is_named_with_its_fix(tmp_path, programs, message):
    for name in programs:
        program = tmp_path / name
        program.write_text(f'#!/bin/sh\nPATH="{os.environ["PATH"]}" exec {shutil.which(name)} "$@"\n')
        program.chmod(0o755)
    command = [REPOSITORY / "scripts/make-venv", tmp_path / "venv"]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not list(tmp_path.glob("venv/*"))
