"""The head's task: joins Ray, waits for its epoch, puts the parts together, and trains."""

import importlib
import time

import ray

from spotrl_contract.protocol.node_files import Progress, Termination
from spotrl_contract.protocol.record import Record
from spotrl_trainer import ray_private
from spotrl_trainer.checkpoints import files
from spotrl_trainer.checkpoints.replay_log import ReplayLog
from spotrl_trainer.checkpoints.schedule import Schedule
from spotrl_trainer.checkpoints.uploads import Uploads
from spotrl_trainer.envs import encoding
from spotrl_trainer.errors import MachineError
from spotrl_trainer.machine import host, tasks
from spotrl_trainer.machine.mailbox import Mailbox
from spotrl_trainer.sampling.crashes import Crashes
from spotrl_trainer.sampling.pool import Pool
from spotrl_trainer.sampling.pool_sampler import PoolSampler
from spotrl_trainer.training.bucket_tenure import BucketTenure
from spotrl_trainer.training.loop import Loop
from spotrl_trainer.training.profiling import Profile
from spotrl_trainer.training.side_tasks import SideTasks


def train(mailbox: Mailbox) -> Termination:
    machine = host.Host.find()
    _join_ray(machine, mailbox)
    pool = Pool(preload="spotrl_trainer.engines")
    with pool.gathering():  # This import takes seconds, in which the runners do the same.
        from spotrl_trainer import engines
        from spotrl_trainer.rllib import configuration

    record, bucket, uploads = mailbox.wait_for(Record), host.connect(), Uploads()
    tenure = BucketTenure(record, bucket, uploads, mailbox)
    restored = tenure.restore()
    origin = restored.folder if restored else tenure.warm_start()
    version = encoding.version_of(files.read_training(origin)[0] if origin else None)
    setup = configuration.configure(
        record.spec, int(ray.cluster_resources().get("GPU", 0)), version
    )
    configuration.vectorise(setup, record.envs_per_runner, machine.cpus)
    saved_by, changed = (restored.facts.engine, restored.changed) if restored else (None, set())
    engine = engines.choose(setup, saved_by, changed)
    plan = engine.plan(setup)
    pool.employ(plan, record.epoch)
    saved = restored.facts.progress if restored else Progress()
    crashes = Crashes(max(saved.env_crashes, record.progress.env_crashes), saved.iteration > 0)
    sampler = PoolSampler(pool, plan, crashes)
    return Loop(
        setup.spec,
        tenure,
        engine.build(setup, sampler),
        sampler,
        ReplayLog(bucket, uploads, record.name, record.epoch, mailbox.folder),
        SideTasks(record, Profile(record, bucket, uploads), mailbox.folder),
        Schedule(setup.spec.checkpoint, record.trial.whole if record.trial else None),
    ).run(restored)


def _join_ray(machine: host.Host, mailbox: Mailbox) -> None:
    cluster = mailbox.folder / "cluster"
    torch = importlib.import_module("torch")  # While Ray starts.
    torch.set_flush_denormal(True)  # Adam's moments decay into them, which are far slower.
    while not cluster.exists():
        time.sleep(0.02)
    try:
        ray_private.connect(cluster.read_text(), machine.address)
    except Exception as error:
        raise MachineError(f"Ray did not start: {error}") from error


if __name__ == "__main__":
    tasks.run(train)
