"""Starts the command line, and finds the processes that came from one test's SPOTRL_HOME."""

import os
import subprocess

import psutil

from support import SUPPORT


def command(*arguments, **variables):
    return subprocess.Popen(
        ["spotrl", *map(str, arguments)],
        env=os.environ | {"TEST_HOME": os.environ["SPOTRL_HOME"]} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    output = process.communicate()[0]
    print(output)
    return process.returncode, output


def marked(**variables):
    """Oldest first. Process ids wrap around, so their order says nothing."""
    found = sorted(
        psutil.process_iter(["environ", "create_time"]), key=lambda p: p.info["create_time"]
    )
    return [p for p in found if variables.items() <= (p.info["environ"] or {}).items()]


def machine_of(job):
    """It and its supervisor are forks, in which the system does not see the job's variables."""
    return marked(TRAINING_JOB_NAME=job)[0].parent().parent()


def left_over():
    return marked(TEST_HOME=os.environ["SPOTRL_HOME"])


def puppet_spec(**changes):
    config = {"train_batch_size_per_learner": 100, "minibatch_size": 50, "num_epochs": 1}
    least = {"algorithm": "PPO", "env": "toys:Puppet", "source": str(SUPPORT / "source")}
    least["export"] = {"trial": False, "episodes": 3}  # A trial would take the puppet's orders.
    least["record"] = {"videos": False}
    return (
        least
        | {"stop": {"episode_return": 400}}
        | changes
        | {"config": config | changes.get("config", {})}
    )
