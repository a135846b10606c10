"""Errors whose message is written for the user. The command line prints them without a traceback."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class AdapterError(Exception):
    """The work failed. `fix` says what to do. It ends the message, and `doctor` shows it apart from the cause."""

    exit_status = 1

    def __init__(self, *cause: object, fix: str = "") -> None:
        self.cause, self.fix = " ".join(map(str, cause)), fix
        super().__init__(*([f"{self.cause}. {fix}"] if fix else cause))


class BadInput(AdapterError, ValueError):
    """The request cannot be carried out as given."""

    exit_status = 2


class Harmful(BadInput):
    """A step would change what others see, or its trial's score would not be its own. No further trial starts."""


class NotFound(BadInput, LookupError):
    """The store holds nothing of that name."""


class ServiceAway(AdapterError):
    """A server does not answer. That may pass, so a pod that ends with this error is started again."""


class StoreUnavailable(BadInput, ServiceAway):
    """The metadata store does not answer."""


def listing(names: Iterable[str], limit: int = 20) -> str:
    names = list(names)
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest if names else "none"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question that offers the known names that are close to a wrong one. It is empty if none is close."""
    near = difflib.get_close_matches(name, sorted(set(known)), n=3)
    return f"Did you mean {' or '.join(near)}?" if near else ""


def suggest(name: str, known: Iterable[str], label: str = "Known") -> str:
    """A sentence that offers the close names, or lists all of them if none is close."""
    known = sorted(set(known))
    return did_you_mean(name, known) or f"{label}: {listing(known)}."


@contextlib.contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    """For a block that imports what only an extra installs. `what` is that which the user asked for."""
    try:
        yield
    except ImportError as error:
        cause = f"{what} needs a library that is not installed ({str(error).splitlines()[0]})"
        raise BadInput(cause, fix=f"Install it: pip install 'kubeflow-adapter[{extra}]'") from None
