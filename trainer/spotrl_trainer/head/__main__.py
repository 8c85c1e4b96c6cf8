"""The head's task. While it imports torch, Ray starts or the runners import it too."""

import os
from multiprocessing import forkserver

from spotrl_trainer.importing import uncollected
from spotrl_trainer.node import env_vars

needs_ray = bool(os.environ[env_vars.NEEDS_RAY])
if not needs_ray:
    forkserver.set_forkserver_preload(["spotrl_trainer.head.preload"])
    forkserver.ensure_running()

with uncollected():
    from spotrl_contract.protocol.node_files import Termination
    from spotrl_trainer.node import host, tasks
    from spotrl_trainer.node.mailbox import Mailbox


def _train(mailbox: Mailbox) -> Termination:
    with uncollected():  # In here, a library that cannot be imported is reported.
        from spotrl_trainer.head.assembly import assemble

    loop, restored = assemble(mailbox, host.Host.find(), needs_ray)
    return loop.run(restored)


tasks.run(_train)
