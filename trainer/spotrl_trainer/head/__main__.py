"""The head's task."""

import os

from spotrl_contract.protocol.node_files import Termination
from spotrl_trainer.node import env_vars, host, tasks
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.rollout.local_cluster import LocalCluster


def _train(mailbox: Mailbox) -> Termination:
    """Importing torch takes seconds, in which Ray starts or the runners do the same."""
    machine, needs_ray = host.Host.find(), os.environ[env_vars.NEEDS_RAY]
    local = None if needs_ray else LocalCluster(machine, "spotrl_trainer.engines.choice")
    with tasks.importing():
        from spotrl_trainer.head.assembly import assemble

    loop, restored = assemble(mailbox, machine, local)
    return loop.run(restored)


tasks.run(_train)
