"""What `stop` answers."""

from collections.abc import Iterator
from dataclasses import dataclass

from kubeflow_adapter.results.answer import Answer


@dataclass(frozen=True)
class Stop(Answer):
    """A sweep that was stopped, or one `trial` of it.

    Attributes:
        has_ended: False if it has not heard yet, as when its process is suspended. It ends once it does.
    """

    experiment: str
    trial: str | None = None
    namespace: str = ""
    has_ended: bool = True

    def lines(self) -> Iterator[str]:
        name = self.trial or self.experiment
        done = f"Stopped {name}." if self.has_ended else f"{name} is told to stop, and has not ended yet."
        then = "It cannot win, and is not run again." if self.trial else "To resume it, repeat its `sweep` or `submit`."
        yield f"{done} {then}"
