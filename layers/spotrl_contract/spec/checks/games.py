"""What must go with `self_play`."""

from collections.abc import Iterator

from spotrl_contract.spec.parse.document import Fault
from spotrl_contract.spec.schema.model import POLICY_RETURN, Spec

_ONE_POLICY = "`self_play` trains one policy for all seats; remove this"


def faults(spec: Spec) -> Iterator[Fault]:
    if not spec.self_play or spec.command:
        return
    if spec.algorithm not in (None, "PPO") or spec.engine == "rllib" or spec.entry_point:
        yield ("self_play",), "needs PPO on the array engine"
    for name in sorted(spec.config.keys() & {"policy_mapping_fn", "policies_to_train"}):
        yield ("config", name), _ONE_POLICY
    if spec.stop and spec.stop.policy_return:
        yield ("stop", "policy_return"), _ONE_POLICY
    if POLICY_RETURN in spec.checkpoint.best_by:
        yield ("checkpoint", "best_by"), _ONE_POLICY
    if spec.stop and spec.stop.episodes:
        yield ("stop", "episodes"), "with `self_play` only scored games are counted; use env_steps"
