import os
import sys
from unittest import mock

import pytest


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder, for a test that loads a pipeline into its own process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    with mock.patch.dict(os.environ):
        yield tmp_path
