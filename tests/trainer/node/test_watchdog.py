import subprocess
import sys

from spotrl_contract.protocol.node_files import Termination
from spotrl_trainer.node.mailbox import Mailbox

HANGS = """
import pathlib, sys, threading
from spotrl_trainer.node import mailbox, watchdog

watchdog.STARTING_S = 0
watchdog.start(mailbox.Mailbox(pathlib.Path(sys.argv[1])), 0.1, "user_error")
watchdog.watched(lambda: None)()

def waits_for_a_licence():
    threading.Event().wait()

watchdog.watched(waits_for_a_licence)()
"""


def test_a_hang_in_the_tasks_own_process_ends_it_and_shows_where(tmp_path):
    subprocess.run([sys.executable, "-c", HANGS, tmp_path], timeout=120)
    ending = Mailbox(tmp_path).read(Termination)
    assert (ending.outcome, "limits.env_timeout" in ending.reason) == ("user_error", True)
    assert "waits_for_a_licence" in ending.traceback
