"""The batches that a model is verified on. It imports little, for TensorFlow's process."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Batch = dict[str, Any]


@dataclass(frozen=True)
class Calls:
    passes: list[list[Batch]]  # Each has all the steps, in order.
    states: dict[str, str]  # Each such input's output, which fills it where a batch lacks it.

    def replies_of(self, model: Callable[[Batch], Batch]) -> list[list[Batch]]:
        return [list(self._replies(model, batches)) for batches in self.passes]

    def _replies(self, model: Callable[[Batch], Batch], batches: list[Batch]) -> Iterator[Batch]:
        carried: Batch = {}
        for batch in batches:
            yield (reply := model(carried | batch))
            carried = {name: reply[output] for name, output in self.states.items()}
