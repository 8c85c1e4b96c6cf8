"""The export job's task for a command: a search's winner, or a checkpoint that was asked for."""

from spotrl_contract.protocol.node_files import Termination
from spotrl_contract.protocol.record import Record
from spotrl_trainer.command import model, store
from spotrl_trainer.node import host, tasks
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.session.checkpoints import transfer


def export(mailbox: Mailbox) -> Termination:
    record, bucket = mailbox.wait_for(Record), host.connect()
    assert record.export
    wanted = record.export.checkpoint
    found = transfer.download(bucket, record, wanted, mailbox.folder / "checkpoint")
    listing = found and store.listing_of(found)
    if listing and model.publish(bucket, host.Host.find(), wanted, listing, mailbox.folder):
        return Termination(outcome="finished", reason="the model is written")
    return Termination(outcome="system_error", reason="corrupt checkpoint", corrupt=[wanted])


if __name__ == "__main__":
    tasks.run(export, otherwise="system_error")
