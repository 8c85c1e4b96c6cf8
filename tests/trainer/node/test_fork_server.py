"""In an interpreter of its own, since pytest's has threads."""

import subprocess
import sys

SCRIPT = """
import os, subprocess, time
from multiprocessing import Process
from spotrl_trainer.errors import MachineError
from spotrl_trainer.node.fork_server import ForkServer

def answer(caller):
    caller.send((STATE, caller.recv()))

def leave_children_and_die(caller):
    lingers = Process(target=time.sleep, args=[600])
    lingers.start()
    caller.send([lingers.pid, subprocess.Popen(["sleep", "600"], close_fds=False).pid])
    os._exit(1)

def end_the_server(caller):
    os.kill(os.getppid(), 9)

STATE = "early"
forks = ForkServer()
STATE = "late"
(asked := forks.start(answer)).send(1)
assert asked.recv() == ("early", 1)

children = (died := forks.start(leave_children_and_die)).recv()
is_seen = died.poll(30)
for child in children:
    os.kill(child, 9)
assert is_seen

forks.start(end_the_server).poll(None)
os.wait()
try:
    forks.start(answer)
except MachineError:
    print("the machine is blamed")
"""


def test_a_fork_has_the_early_state_and_its_death_is_seen_though_its_children_live(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True)
    assert output == "the machine is blamed\n"
