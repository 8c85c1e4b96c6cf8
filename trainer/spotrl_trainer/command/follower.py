"""The task of any other node that has a command. The supervisor ends it if the head changes."""

import logging
import signal
import time

from spotrl_contract.protocol.node_files import Ready, Termination
from spotrl_contract.protocol.record import PRIMARY, Record
from spotrl_trainer.command import ranks
from spotrl_trainer.command.attempt import GRACE_PERIOD_S, SIGNALLED, failure
from spotrl_trainer.command.launch import Launch
from spotrl_trainer.command.rank import Rank
from spotrl_trainer.node import host, tasks
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.node.program import Program

log = logging.getLogger(__spec__.name)

_POLL_S = 0.2
_PAUSES_S = (1, 2, 4, 8, 15, 30)  # The head's command may not be listening yet.
_PROVEN_S = 60
_CANNOT_RUN = (126, 127)  # Not executable, or not found: no retry helps.


def follow(mailbox: Mailbox) -> Termination:
    launch = Launch(mailbox.wait_for(Record), host.Host.find(), mailbox.folder)
    if launch.host.slot == PRIMARY:
        return _as_a_rank(launch, mailbox)
    return _as_a_secondary(launch, mailbox)


def _as_a_rank(launch: Launch, mailbox: Mailbox) -> Termination:
    """The head starts and ends its command, and tells of a failure."""
    bucket = host.connect()
    if head := ranks.join(launch, bucket, mailbox):
        mailbox.post(Ready(epoch=launch.record.epoch))
        ranks.serve(Rank(launch, bucket, mailbox), head)
    is_warned_within(mailbox, float("inf"))
    return SIGNALLED


def _as_a_secondary(launch: Launch, mailbox: Mailbox) -> Termination:
    mailbox.post(Ready(epoch=launch.record.epoch))
    failures = 0
    while True:
        started_at, program = time.monotonic(), _run(launch, mailbox)
        if mailbox.asked_to_wind_down:
            return SIGNALLED
        log.info("the command %s", program.how_it_ended)
        if program.status == 0:
            return Termination(outcome="finished", reason="its command has finished")
        if program.status in _CANNOT_RUN:
            return failure(program, "user_error")
        if time.monotonic() - started_at > _PROVEN_S:
            failures = 0
        if failures == len(_PAUSES_S):
            return failure(program, "system_error")
        if is_warned_within(mailbox, _PAUSES_S[failures]):
            return SIGNALLED
        failures += 1


def is_warned_within(mailbox: Mailbox, seconds: float) -> bool:
    until = time.monotonic() + seconds
    while not mailbox.asked_to_wind_down and time.monotonic() < until:
        time.sleep(_POLL_S)
    return mailbox.asked_to_wind_down


def _run(launch: Launch, mailbox: Mailbox) -> Program:
    program = launch.start()
    try:
        while program.is_running and not is_warned_within(mailbox, _POLL_S):
            continue
        until = time.monotonic() + GRACE_PERIOD_S
        if program.is_running and program.send(signal.SIGTERM):
            while program.has_members and time.monotonic() < until:
                time.sleep(_POLL_S)
    finally:
        program.close()
    return program


if __name__ == "__main__":
    tasks.run(follow, otherwise="system_error")
