"""The head's task: joins Ray, waits for its epoch, and trains."""

import importlib
import logging
import time

import ray

from spotrl_contract.protocol.node_files import Termination
from spotrl_contract.protocol.record import Record
from spotrl_trainer.machine import host, tasks
from spotrl_trainer.sampling.pool import Fleet


def train(mailbox: tasks.Mailbox) -> Termination:
    machine, cluster = host.Host.find(), mailbox.folder / "cluster"
    importlib.import_module("torch")  # While Ray starts.
    while not cluster.exists():
        time.sleep(0.02)
    try:
        ray.init(cluster.read_text(), _node_ip_address=machine.address, logging_level=logging.ERROR)
    except Exception as error:
        raise tasks.MachineError(f"Ray did not start: {error}") from error
    fleet = Fleet()
    with fleet.gathering():  # This import takes seconds, in which the runners do the same.
        from spotrl_trainer.training.loop import Loop

    return Loop(mailbox.wait_for(Record), host.connect(), fleet, mailbox).run()


if __name__ == "__main__":
    tasks.run(train)
