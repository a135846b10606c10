"""The one way to wait out a server that is away."""

import functools
import math
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Given = ParamSpec("Given")
Done = TypeVar("Done")


def patiently(
    work: Callable[[], Done],
    may_pass: Callable[[Exception], bool],
    seconds: float,
    *,
    pauses: tuple[float, float],
    most_tries: float = math.inf,
    on_pause: Callable[[float], None] = lambda _: None,
) -> Done:
    """Do some work, and do it again after each error that may pass. Once the seconds are up, the last is raised.

    Args:
        pauses: The first and the longest. They double, and a part of each is random so that rivals drift apart.
        on_pause: Is given the seconds that have gone by.
    """
    import tenacity  # It imports asyncio, which a step's own interpreter can do without.

    half = {"multiplier": pauses[0] / 2, "max": pauses[1] / 2}
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, Exception) and may_pass(error)),
        stop=lambda state: (state.seconds_since_start or 0) >= seconds or state.attempt_number >= most_tries,
        wait=tenacity.wait_exponential(**half) + tenacity.wait_random_exponential(**half),
        before_sleep=lambda state: on_pause(state.seconds_since_start or 0),
        reraise=True,
    )(work)


def outlasting(outage: type[Exception], seconds: float) -> Callable[[Callable[Given, Done]], Callable[Given, Done]]:
    """The same as a decorator, for the calls to a cluster's API."""

    def decorate(call: Callable[Given, Done]) -> Callable[Given, Done]:
        @functools.wraps(call)
        def patient(*arguments: Given.args, **keywords: Given.kwargs) -> Done:
            work = functools.partial(call, *arguments, **keywords)
            return patiently(work, lambda error: isinstance(error, outage), seconds, pauses=(0.2, 10))

        return patient

    return decorate
