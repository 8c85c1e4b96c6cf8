"""Makes `env_runner_group.foreach_env_runner` reach every runner, whenever it starts.

RLlib knows only the head's idle runner, and real ones come and go. So each call is noted, travels
with the policy and with checkpoints, and is repeated by each runner before it samples.
"""

import bisect
import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ray import cloudpickle

from spotrl_trainer.errors import UserError

log = logging.getLogger(__name__)

KEY = "curriculum"  # In a policy, and in a checkpoint.
# Of one function's calls. Equal ones cost nothing, and of those that differ the newest matter.
_MOST_BYTES = 128 * 1024

Calls = dict[str, dict[bytes, list[int]]]  # By function, and then by pickle: each call's number.


class Curriculum:
    def __init__(self, algorithm: Any) -> None:
        self.calls: Calls = {}
        self._count = 0
        self._runner = algorithm.env_runner
        group = algorithm.env_runner_group
        group.foreach_env_runner = partial(self._call, group.foreach_env_runner)

    def restore(self, calls: Calls) -> None:
        self.calls = calls
        self._count = repeat(calls, self._runner, after=0)

    def _call(self, locally: Callable[..., Any], func: Any, **options: Any) -> Any:
        inner = func.func if isinstance(func, partial) else func
        if isinstance(func, str) or getattr(inner, "__module__", "").startswith("ray."):
            return locally(func, **options)
        func = partial(func, **given) if (given := options.pop("kwargs", None)) else func
        steps = self._runner.num_env_steps_sampled_lifetime
        results = locally(func, **options)
        # A call that samples is how an algorithm fetches its batches, and is not to be repeated.
        if self._runner.num_env_steps_sampled_lifetime == steps:
            code = getattr(inner, "__code__", None)
            name = f"{code.co_qualname}:{code.co_firstlineno}" if code else str(type(inner))
            self._note(name, func)
            if any(result is not None for result in results):
                _warn_of_results()
        return results

    def _note(self, name: str, func: Any) -> None:
        try:
            pickled = cloudpickle.dumps(func)
        except Exception as error:
            remedy = "let it hold plain values, and not the algorithm itself"
            raise UserError(
                f"foreach_env_runner: {name} cannot be sent ({error}); {remedy}"
            ) from error
        own = self.calls.setdefault(name, {})
        self._count += 1
        own[pickled] = numbers = own.pop(pickled, [])
        numbers.append(self._count)
        while len(own) > 1 and sum(map(len, own)) > _MOST_BYTES:
            del own[next(iter(own))]


def repeat(calls: Calls, env_runner: Any, after: int) -> int:
    """Those with a higher number than `after`, in order. Returns the last one's."""
    newer = (
        (number, pickled)
        for own in calls.values()
        for pickled, numbers in own.items()
        for number in numbers[bisect.bisect(numbers, after) :]
    )
    for number, pickled in sorted(newer):
        cloudpickle.loads(pickled)(env_runner)
        after = number
    return after


@cache
def _warn_of_results() -> None:
    log.warning(
        "foreach_env_runner returns only what the head's idle runner gives; to read from the "
        "others, log a value in a callback such as on_episode_end"
    )
