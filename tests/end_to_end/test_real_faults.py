"""One run of real processes on the local cloud, through one fault after another."""

import contextlib

import onnxruntime
import psutil
import pytest
from support.processes import machine_of, puppet_spec
from support.waiting import wait_for

import spotrl
from spotrl_contract.protocol import keys
from spotrl_trainer.serialization import SAFETENSORS

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("faults")]


class Ordeal:
    def __init__(self, client, orders):
        self.cloud, self.orders = client._target, orders
        spec = puppet_spec(
            env_config={"orders": str(orders), "step_s": 0.01},
            config={
                "observation_filter": "MeanStdFilter",
                "metrics_num_episodes_for_smoothing": 20,
            },
            checkpoint={"every": "2 iterations"},
            limits={"env_timeout": "15s", "retries": 0},
            secondary={},
        )
        self.run = client.submit(spec)

    def trains_on(self, *nodes):
        """Waits for a new iteration that has samples from just these nodes."""
        known = self.run.metrics()

        def happened():
            assert not self.run.status().ended, self.run.status().reason
            new = [line for line in self.run.metrics() if line not in known]
            return new and set(new[-1]["steps_by_node"]) == set(nodes)

        wait_for(happened)

    def checkpoints(self):
        """The whole ones in the bucket, whether or not the coordinator has heard of them."""
        found = self.cloud.bucket.entries(keys.RunKeys(self.run.name).checkpoints)
        return {e.key.split("/")[-2] for e in found if e.key.endswith(keys.CHECKPOINT_MANIFEST)}

    def lose_the_head(self):
        epoch = self.run.status().epoch
        self.run.interrupt("primary")
        return self.run.wait(lambda status: status.epoch > epoch)


@pytest.mark.timeout(900)
def test_a_run_survives_everything(tmp_path):
    both = ("primary", "secondary.0.0")
    with spotrl.connect() as client:
        ordeal = Ordeal(client, tmp_path)
        run, cloud, bucket = ordeal.run, ordeal.cloud, ordeal.cloud.bucket
        ordeal.trains_on(*both)

        for count, (order, sign) in enumerate(
            [("throw", "string broke"), ("segfault", "Segmentation fault"), ("hang", "hung")], 1
        ):
            (tmp_path / order).touch()
            wait_for(lambda count=count: run.metrics()[-1]["env_crashes"] == count)
            logs = "".join(path.read_text() for path in cloud.home.logs.rglob("*.log"))
            assert sign in logs
            ordeal.trains_on(*both)

        run.interrupt("secondary")
        ordeal.trains_on("primary")
        ordeal.trains_on(*both)

        secondary = next(job for job in run.status().jobs.values() if job.slot != "primary")
        frozen = machine_of(secondary.name).children(recursive=True)
        signal_all(frozen, psutil.Process.suspend)
        ordeal.trains_on("primary")
        ordeal.trains_on("primary")
        signal_all(frozen, psutil.Process.resume)
        ordeal.trains_on(*both)

        ordeal.lose_the_head()
        ordeal.trains_on(*both)

        cloud.control("SetDelivery", on=False)
        known = ordeal.checkpoints()
        wait_for(lambda: len(ordeal.checkpoints() - known) >= 2)
        run.interrupt("primary")
        wait_for(lambda: sum(e.key.endswith("token") for e in bucket.entries("runs/")) == 3)
        *_, earlier, newest = sorted(ordeal.checkpoints())
        damaged = keys.RunKeys(run.name).checkpoint(newest) + keys.TRAINING_STATE
        bucket.put(damaged, bytes(bucket.head(damaged).size_bytes))
        cloud.control("SetDelivery", on=True)
        run.wait(lambda status: status.epoch == 3 and status.state == "training")

        (tmp_path / "pay").touch()
        record, curve, story = run.wait(), run.metrics(), [event.text for event in run.events()]
        final = keys.RunKeys(run.name).checkpoint(record.latest) + "policy.safetensors"
        seen = SAFETENSORS.loads(bucket.get(final).body)["obs_rms"]
        run.fetch(tmp_path / "out")

    assert (record.state, record.interruptions, record.serial) == ("succeeded", 3, 3)
    assert earlier.startswith("000002")
    assert [text for text in story if "corrupt" in text] == [
        f"checkpoint {newest} is corrupt; going back to {earlier}"
    ]
    assert [line["iteration"] for line in curve] == list(range(1, len(curve) + 1))
    assert {sum(line["steps_by_node"].values()) for line in curve} == {100}
    assert record.progress.env_crashes == 3
    # Five steps and a reset in each episode: the filter has seen every observation just once.
    assert seen["count"] == pytest.approx(1.2 * record.progress.env_steps, rel=0.02)
    assert seen["mean"] == pytest.approx([100, 100], abs=0.5)
    assert (
        onnxruntime.InferenceSession(tmp_path / "out/model/model.onnx").get_inputs()[0].name
        == "observation"
    )


def signal_all(processes, action):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            action(process)
