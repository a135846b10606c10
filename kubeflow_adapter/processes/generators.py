"""The global random generators of Python, NumPy and TensorFlow.

In a pod of its own, a step finds a generator as loading left it if loading seeded it, and freshly seeded if not.
`Generators` gives a step the same in any process.
"""

import random
import sys
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Generators:
    """The state of each generator, or None for one that nobody seeded."""

    python: tuple[Any, ...] | None = None
    numpy: tuple[Any, ...] | None = None
    tensorflow: int | None = None

    @classmethod
    def as_they_are(cls) -> "Generators":
        """Every state, whether or not it was seeded."""
        numpy = sys.modules.get("numpy.random")
        return cls(random.getstate(), _comparable(numpy.get_state()) if numpy else None, _tensorflow_seed())

    def restore(self) -> None:
        reseed()
        if self.python is not None:
            random.setstate(self.python)
        if self.numpy is not None:
            sys.modules["numpy.random"].set_state(self.numpy)
        if self.tensorflow is not None or _tensorflow_seed() is not None:
            sys.modules["tensorflow"].random.set_seed(self.tensorflow)


class SeedWatch:
    """Notices which generators are seeded from now on. Wrapping `seed` would show in the digest of the user's code."""

    def __init__(self) -> None:
        # Python's generator keeps a spare value for `gauss`, which seeding clears and other draws leave alone.
        self._mark = random.SystemRandom().gauss(0, 1)
        self._spare = random.getstate()[2]
        _set_spare(self._mark)

    def seeded(self) -> Generators:
        """The generators that have been seeded, as they are now."""
        now = Generators.as_they_are()
        python = None if random.getstate()[2] == self._mark else now.python
        return Generators(python, now.numpy if _is_numpy_seeded() else None, now.tensorflow)

    def go_back_to(self, generators: Generators) -> None:
        generators.restore()
        if generators.python is None:
            _set_spare(self._mark)

    def close(self) -> None:
        if random.getstate()[2] == self._mark:
            _set_spare(self._spare)


def seed_all(seed: int) -> None:
    """A library that the step has yet to import seeds itself by chance."""
    import numpy.random

    random.seed(seed)
    numpy.random.seed(seed)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.random.set_seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def reseed() -> None:
    random.seed()
    if numpy := sys.modules.get("numpy.random"):
        numpy.set_state(numpy.RandomState().get_state())  # Its own `seed()` would make it count as seeded.


def _set_spare(value: float | None) -> None:
    random.setstate((*random.getstate()[:2], value))


def _is_numpy_seeded() -> bool:
    """NumPy's generator forgets the entropy that it began with when it is seeded."""
    numpy = sys.modules.get("numpy.random")
    return numpy is not None and numpy.mtrand._rand._bit_generator._seed_seq is None


def _comparable(state: tuple[Any, ...]) -> tuple[Any, ...]:
    name, key, *rest = state
    return name, key.tolist(), *rest


def _tensorflow_seed() -> int | None:
    eager = sys.modules.get("tensorflow.python.eager.context")
    return eager.global_seed() if eager and eager.context_safe() else None
