"""The head's task."""

from spotrl_trainer.importing import import_torch_first, uncollected

with uncollected():
    import_torch_first()
    from spotrl_contract.protocol.node_files import Termination
    from spotrl_trainer.node import host, tasks
    from spotrl_trainer.node.mailbox import Mailbox


def _train(mailbox: Mailbox) -> Termination:
    with uncollected():  # In here, a library that cannot be imported is reported.
        from spotrl_trainer.head.assembly import assemble

    loop, restored = assemble(mailbox, host.Host.find())
    return loop.run(restored)


tasks.run(_train)
