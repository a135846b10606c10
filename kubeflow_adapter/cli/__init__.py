"""The command line: parse, call the API, print. Each command imports what it needs when it runs."""

import errno
import gc
import os
import sys
from collections.abc import Sequence

import click

from kubeflow_adapter import __version__
from kubeflow_adapter.cli import asking, cluster, debugging, output, running
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.files.local import DISK_FAULTS
from kubeflow_adapter.processes import program

_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    commands=[*running.COMMANDS, *debugging.COMMANDS, *cluster.COMMANDS, *asking.COMMANDS],
    context_settings=_SETTINGS,
)
@click.version_option(__version__)
def commands() -> None:
    """Tune a whole KFP or TFX pipeline, compute shared steps once, and trace every model.

    PIPELINE is FILE.py:NAME, FILE.ipynb:NAME or MODULE:NAME: a @dsl.pipeline, a TFX Pipeline, or a factory of one.
    It may also be a FILE.yaml that KFP compiled.
    FILE.py alone stands for the pipeline that the file gives to a runner.
    Exit status: 0 done, 1 the work failed, 2 bad input.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Without `arguments`, it is the whole program."""
    if arguments is not None:
        sys.exit(_status_of(arguments))
    gc.freeze()  # What has been imported is no garbage, and no file of the user's.
    program.exit_quickly(program.with_room(lambda: _status_of(None)))


def _status_of(arguments: Sequence[str] | None) -> int:
    os.environ.setdefault("GLOG_minloglevel", "3")  # ML Metadata logs each lost race, which is no fault.
    try:
        return commands.main(arguments, "kubeflow-adapter", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except AdapterError as error:
        output.tell(f"Error: {error}")
        return error.exit_status
    except OSError as error:
        if error.errno not in (*DISK_FAULTS, errno.EACCES, errno.EPERM):
            raise
        place = f" at {error.filename}" if error.filename else ""
        output.tell(f"Error: {error.strerror}{place}. Free some space or make it writable, and run the command again.")
        return 1
    except click.Abort as stopped:
        output.tell(str(stopped.__cause__ or "") or "Stopped. What was finished is kept.")
        return 130
