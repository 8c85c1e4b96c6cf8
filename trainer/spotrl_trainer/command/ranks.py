"""The primary's hosts as one. The head calls each `Rank` over a connection that needs its token."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from typing import Any, TypeVar

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import HEAD_HOST, Record
from spotrl_contract.storage.bucket import Bucket, UnavailableError
from spotrl_trainer.command.journal import Change
from spotrl_trainer.command.launch import Launch
from spotrl_trainer.command.rank import Rank, State
from spotrl_trainer.errors import MachineError
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.session.checkpoints.uploads import retrying

Answer = TypeVar("Answer")

_JOIN_TIMEOUT_S = 900
_POLL_S = 0.2
_LISTEN_EVERY_S = 0.005


class Ranks:
    def __init__(self, own: Rank, others: Sequence[Connection] = ()) -> None:
        self.own = own
        self._others = others
        self._lock = threading.Lock()  # The uploader asks too.

    def __len__(self) -> int:
        return 1 + len(self._others)

    def broadcast(self, method: Callable[..., Answer], *arguments: Any) -> list[Answer]:
        return self.scatter(method, [arguments] * len(self))

    def scatter(self, method: Callable[..., Answer], arguments: Sequence[Any]) -> list[Answer]:
        """Calls the method on all ranks in parallel, each with its own arguments."""
        with self._lock:
            for other, theirs in zip(self._others, arguments[1:], strict=True):
                _remotely(partial(other.send, (method.__name__, theirs)))
            answers = [_answer(self.own, method.__name__, arguments[0])]
            answers += [_remotely(other.recv) for other in self._others]
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers

    def poll(self) -> tuple[list[State], list[Change]]:
        """Changes are in order, and by this host's clock."""
        answers, now = self.broadcast(Rank.poll), time.time()
        changes = [
            change._replace(rank=rank, at=change.at + (now - its_now if rank else 0))
            for rank, (_, its_changes, its_now) in enumerate(answers)
            for change in its_changes
        ]
        return [state for state, _, _ in answers], sorted(changes, key=lambda change: change.at)


def accept_ranks(launch: Launch, bucket: Bucket, mailbox: Mailbox) -> Ranks | None:
    """Waits for the other hosts to join the head. None if it is warned first."""
    own = Rank(launch, bucket, mailbox)
    missing, others = launch.record.spec.primary.count - 1, dict[int, Connection]()
    if not missing:
        return Ranks(own)
    listener = Listener((launch.host.address, 0), backlog=missing, authkey=_token())

    def accept() -> None:
        with listener:
            while len(others) < missing:
                with suppress(AuthenticationError, EOFError, ConnectionError):
                    connection = listener.accept()
                    others[connection.recv()] = connection

    port = str(listener.address[1]).encode()
    retrying(partial(bucket.put, _port_key(launch.record), port))
    (accepting := threading.Thread(target=accept, daemon=True)).start()
    for _ in range(int(_JOIN_TIMEOUT_S / _POLL_S)):
        accepting.join(_POLL_S)
        if mailbox.asked_to_wind_down:
            return None
        if len(others) == missing:
            return Ranks(own, [others[rank] for rank in sorted(others)])
    raise MachineError(f"{missing - len(others)} of the primary's hosts did not join")


def join(launch: Launch, bucket: Bucket, mailbox: Mailbox) -> Connection | None:
    """Connects another host to the head. None if it is warned first."""
    head = launch.record.head
    assert head
    while not mailbox.asked_to_wind_down:
        with suppress(ConnectionError, EOFError, TimeoutError, UnavailableError):
            if port := bucket.get(_port_key(launch.record)):
                connection = Client((head.address, int(port.body)), authkey=_token())
                connection.send(launch.rank)
                return connection
        time.sleep(_POLL_S)
    return None


def serve(rank: Rank, head: Connection) -> None:
    """Answers the head's calls until it has gone."""
    try:
        with suppress(EOFError, ConnectionError), head:
            while True:
                rank.listen()
                if head.poll(_LISTEN_EVERY_S):
                    head.send(_answer(rank, *head.recv()))
    finally:
        rank.close()


def _answer(rank: Rank, method: str, arguments: Sequence[Any]) -> Any:
    try:
        return getattr(rank, method)(*arguments)
    except Exception as error:
        return error


def _remotely(call: Callable[[], Answer]) -> Answer:
    try:
        return call()
    except (EOFError, OSError):
        raise MachineError("one of the primary's hosts was lost") from None


def _token() -> bytes:
    return os.environ["RAY_AUTH_TOKEN"].encode()


def _port_key(record: Record) -> str:
    assert record.head
    return keys.RunKeys(record.name).boot(record.head.job, HEAD_HOST, record.head.boot) + keys.PORT
