"""How long to wait for a store that is away, and what to say when the wait is over."""

import logging
import os
from collections.abc import Callable

from kubeflow_adapter.errors import BadInput, StoreUnavailable
from kubeflow_adapter.retrying import Done, patiently
from kubeflow_adapter.store.location import Location

PATIENCE_VARIABLE = "KUBEFLOW_ADAPTER_STORE_PATIENCE"


def patience() -> float:
    try:
        return float(os.environ.get(PATIENCE_VARIABLE) or 120)
    except ValueError:
        raise BadInput(f"{PATIENCE_VARIABLE} is not a number", fix="Give it in seconds.") from None


def outlast(
    location: Location, work: Callable[[], Done], may_pass: Callable[[Exception], bool], seconds: float
) -> Done:
    """Do some work until it succeeds, fails in a way that will not pass, or has used up the seconds."""
    has_warned = False

    def tell_of_long_wait(waited: float) -> None:
        nonlocal has_warned
        if not has_warned and location.is_server and waited > 5:
            has_warned = True
            logging.getLogger(__name__).warning("Waiting for the store %s, for up to %d s.", location, seconds)

    try:
        return work()  # Nearly every call succeeds at once, and setting up the retries takes as long as a query.
    except Exception as error:
        if not may_pass(error):
            raise
    return patiently(work, may_pass, seconds, pauses=(0.015, 1.5), on_pause=tell_of_long_wait)


def silent(location: Location, cause: str, fix: str) -> StoreUnavailable:
    return StoreUnavailable(f"The store {location} does not answer ({location.shown(cause)})", fix=fix)


def unwritable(location: Location, cause: str) -> StoreUnavailable:
    fix = "Free some space or make it writable, or choose a --store."
    return StoreUnavailable(f"The store {location} cannot be written ({location.shown(cause)})", fix=fix)
