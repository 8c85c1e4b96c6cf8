"""Words for scripting the simulator."""

import json

from spotrl_contract.protocol import keys

LONG = {"iterations": 10_000}
RUN = keys.RunKeys("run")


def start(world, **spec):
    """A run that is training, has checkpoints, and will not finish by itself."""
    world.submit(**{"stop": LONG} | spec)
    return world.until(
        lambda record: record.state == "training" and record.checkpoints_committed > 1
    )


def job(world, slot="primary", role="current"):
    jobs = world.record().jobs.values()
    return next((job for job in jobs if (job.slot, job.role) == (slot, role)), None)


def machine(world, slot):
    return world.machines.of_job[job(world, slot).name][0]


def exporting(world):
    """The export's machine, once there is one."""
    world.until(
        lambda _: job(world, "export") and job(world, "export").name in world.machines.of_job
    )
    return machine(world, "export")


def launched(world):
    """The slot, instance type and market of every job that SageMaker was given."""
    return [
        (
            j["Environment"]["SPOTRL_SLOT"],
            j["ResourceConfig"]["InstanceType"],
            j["EnableManagedSpotTraining"],
        )
        for j in world.sagemaker.jobs.values()
    ]


def receipt(world, upload):
    world.run_until(lambda: upload not in world.s3.items)
    return json.loads(world.s3.items[keys.receipt(upload)].body)


def story(world):
    stored = [json.loads(world.s3.items[key].body)["events"] for key in world.s3.keys(RUN.history)]
    texts = [event["text"] for chunk in stored for event in chunk]
    return "\n".join(texts + [event.text for event in world.record().events])


def once(world, operation, action, key="", when="before_call"):
    """Does something in the coordinator's next such call, and then no more."""
    fired = []

    def hook(called, request):
        if (
            called == operation
            and key in request.get("Key", request.get("Prefix", ""))
            and not fired
        ):
            fired.append(request)
            action()

    setattr(world, when, hook)
    return fired


def raising(error):
    def action(*_):
        raise error

    return action
