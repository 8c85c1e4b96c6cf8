"""What must go with a `simulator`, and with a head that only learns."""

from collections.abc import Iterator

from spotrl_contract.spec.checks import commands
from spotrl_contract.spec.parse.document import Fault
from spotrl_contract.spec.schema.model import Spec

RPC = "dm_env_rpc"  # As `env`.
ADDRESS = "address"  # In an environment's config.

_NO_EPISODES = (
    "with `primary.runners: 0` the export plays no episodes; "
    "remove this, and use `spotrl evaluate` where the environment runs"
)


def faults(spec: Spec) -> Iterator[Fault]:
    if spec.command:
        return
    if spec.simulator:
        yield from commands.shell_faults(("simulator", "command"), spec.simulator.command)
    if spec.simulator and ADDRESS in spec.env_config:
        yield ("env_config", ADDRESS), "each simulator has its own; remove this"
    if spec.env == RPC and not (spec.simulator or ADDRESS in spec.env_config):
        yield ("env",), "needs a program to talk to, like `simulator: ./racer --port {port}`"
    if not spec.head_only_learns:
        return
    if not spec.secondary:
        yield ("primary", "runners"), "nothing would sample; add a `secondary`"
    if spec.baselines:
        yield ("baselines",), _NO_EPISODES
    if spec.export.env_config:
        yield ("export", "env_config"), _NO_EPISODES
    if spec.primary.count > 1:
        yield ("primary", "count"), "with `runners: 0` its other machines would idle; make it 1"
