"""How a sweep is to be run, beside what its Experiment says."""

from dataclasses import dataclass

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.values import seconds_in


@dataclass(frozen=True)
class SweepOptions:
    """`run_sweep` describes each of these. A manifest may hold them. Times are in seconds."""

    seed: int | None = None
    restart: bool = False
    continue_: bool = False
    retry_failed: bool = False
    learn_from: str | None = None
    time_limit: float | None = None
    deadline: float | None = None

    def flags(self) -> list[str]:
        """Those that are set, as the command line spells them."""
        given = (name for name, value in vars(self).items() if value is not None and value is not False)
        return [f"--{name.strip('_').replace('_', '-')}" for name in given]

    def __post_init__(self) -> None:
        if self.restart and (self.continue_ or self.retry_failed):
            raise BadInput(
                "--restart starts anew, so it cannot go with --continue or --retry-failed. Keep one of them."
            )
        for name in ("time_limit", "deadline"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, seconds_in(getattr(self, name)))
                if not getattr(self, name) > 0:
                    raise BadInput(f"The {name.replace('_', ' ')} leaves no time at all. Give one above 0.")
