"""One run under stock TFX, in the working folder: stock.py MODULE ARGUMENTS_AS_JSON [RUNS]

For each run it prints the seconds that the last step took, and its execution.
"""

import importlib
import json
import os
import sys
import time
from typing import Any

from tfx import v1 as tfx
from tfx.orchestration.portable import launcher

OFFLINE = "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"


class Timed(launcher.Launcher):
    seconds, execution_id = 0.0, 0

    def launch(self) -> Any:
        started = time.perf_counter()
        info = super().launch()
        Timed.seconds, Timed.execution_id = time.perf_counter() - started, info.execution_id
        return info


def main(module: str, arguments: str, runs: str = "1") -> None:
    del sys.argv[1:]  # Executors hand them to Beam.
    launcher.Launcher = Timed
    for _ in range(int(runs)):
        made = importlib.import_module(module).create(**json.loads(arguments))
        root, store = (
            os.path.abspath("root"),
            tfx.orchestration.metadata.sqlite_metadata_connection_config("store.sqlite"),
        )
        placed = tfx.dsl.Pipeline(
            made.pipeline_info.pipeline_name,
            root,
            store,
            made.components,
            enable_cache=True,
            beam_pipeline_args=[OFFLINE],
        )
        tfx.orchestration.LocalDagRunner().run(placed)
        print(json.dumps({"seconds": Timed.seconds, "execution_id": Timed.execution_id}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
