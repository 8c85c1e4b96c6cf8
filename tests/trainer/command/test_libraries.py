"""Real libraries' scripts, as they are."""

import json
import re

import psutil
import pytest
from support import ROOT
from support.commands import USUAL

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("libraries")]


def test_stable_baselines_goes_on_from_its_save_after_a_kill(scripts):
    changes = {"hyperparameters.steps": 600, "hyperparameters.save-every": 200}
    changes |= {"environment.OMP_NUM_THREADS": 1}
    run = scripts.client.submit(ROOT / "examples/sb3-sac.yaml", changes)
    run.interrupt("primary", after_checkpoints=1)
    status, log = run.wait(), "\n".join(line for _, line in run.logs())
    assert (status.state, status.epoch) == ("succeeded", 2)
    steps, buffered = re.search(r"going on from step (\d+), with (\d+) to replay", log).groups()
    assert steps == buffered in ("200", "400")
    assert [line["env_steps"] for line in run.metrics()] == [200, 400, 600]
    assert -2000 < status.progress.episode_return < 0
    files = {path.name for path in (run.fetch(scripts.shared / "out") / "model").iterdir()}
    assert files == {"model.json", "model.zip", "normaliser.pkl"}


def test_a_tune_script_with_a_scheduler_gets_a_cluster(scripts):
    code = """
    import ray
    from ray import tune

    def trial(config):
        (shared / f"on {os.environ['SPOTRL_SLOT']}").touch()
        wait_for("on primary"), wait_for("on secondary.0.0")
        for step in range(4):
            tune.report({"score": config["x"] * step})

    scheduler = tune.schedulers.ASHAScheduler(max_t=4)
    results = tune.Tuner(
        trial,
        param_space={"x": tune.grid_search([1, 2])},
        tune_config=tune.TuneConfig(metric="score", mode="max", scheduler=scheduler),
        run_config=tune.RunConfig(storage_path=str(saves)),
    ).fit()
    (model / "best").write_text(json.dumps(results.get_best_result().config))
    """
    one = {"ray": {"num_cpus": 1}}
    run = scripts.start(code, primary=one, secondary=one)
    assert run.wait().state == "succeeded"
    assert json.loads(scripts.model(run)["best"]) == {"x": 2}


DISTRIBUTED = """
import torch.distributed as group, torch.distributed.checkpoint as checkpoint, torch
group.init_process_group("gloo")
rank = group.get_rank()
state = {"step": torch.tensor(0), f"shard{rank}": torch.zeros(1000)}
if found := sorted(saves.glob("step-*")):
    checkpoint.load(state, checkpoint_id=found[-1])
    assert state[f"shard{rank}"].eq(state["step"]).all() and state["step"] > 0
    assert (saves / "rng").read_text() == str(rank)
(shared / f"rank {rank} in {epoch}").write_text(str(os.getpid()))
while not (epoch > 1 and state["step"] % 2):
    for value in state.values():
        value += 1
    checkpoint.save(state, checkpoint_id=saves / f"step-{state['step']:04}")
    (saves / "rng").write_text(str(rank))
    time.sleep(0.5)
(model / f"part {rank}").write_text(str(bool(found)))
group.destroy_process_group()
"""


@pytest.mark.parametrize("lost", [0, 1])
def test_torchrun_saves_from_two_hosts_as_one_through_the_loss_of_either(scripts, lost):
    run = scripts.start(
        DISTRIBUTED, command="torchrun train.py", primary={"count": 2}, checkpoint=USUAL
    )
    run.wait(lambda status: status.checkpoints_committed > 1)
    worker = psutil.Process(int((scripts.shared / f"rank {lost} in 1").read_text()))
    supervisor = next(p for p in worker.parents() if "spotrl_local" in p.cmdline())
    supervisor.kill()
    assert (run.wait().state, run.status().epoch) == ("succeeded", 2)
    assert [scripts.model(run)[f"part {rank}"] for rank in (0, 1)] == ["True", "True"]
