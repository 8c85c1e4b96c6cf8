"""Finds what would make a first run fail, before it is paid for."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from spotrl import specs
from spotrl.client import connect
from spotrl.run import Run
from spotrl.targets import Local, Stack, aws_errors, aws_session
from spotrl_contract.errors import SpotrlError
from spotrl_contract.spec.model import Spec
from spotrl_coordinator.adapters.registry import Registry

_SMALL = {"instance_type": ["ml.m5.large", "ml.c5.xlarge"], "capacity_wait": "5m"}
_LIVE_SPEC = {
    "name": "doctor",
    "algorithm": "PPO",
    "env": "CartPole-v1",
    "config": {"train_batch_size_per_learner": 512, "num_epochs": 1},
    "stop": {"time": "30m"},
    "limits": {"instance_hours": 1, "wait": "20m", "retries": 0},
    "primary": _SMALL,
    "secondary": _SMALL,
}
LIVE_QUESTION = "This starts two small spot machines, for at most one instance-hour. Go on?"


@dataclass(frozen=True)
class Finding:
    subject: str
    fault: str | None = None

    def __str__(self) -> str:
        return f"FAIL  {self.subject}: {self.fault}" if self.fault else f"ok    {self.subject}"


def _check(subject: str, check: Callable[[], object]) -> Finding:
    try:
        with aws_errors():
            check()
    except SpotrlError as error:
        return Finding(subject, str(error))
    return Finding(subject)


def diagnose(
    stack: str | None = None, spec: specs.SpecLike | None = None, live: bool = False
) -> list[Finding]:
    """With `live`, and if all else is well, it also starts two small machines."""
    findings = list(examine(stack, specs.validate(spec) if spec else None))
    well = not any(finding.fault for finding in findings)
    return [*findings, try_live(stack, lambda _: None)] if live and well else findings


def examine(stack_name: str | None, spec: Spec | None) -> Iterator[Finding]:
    if stack_name is None:
        yield _check("local cloud (pass --stack to check AWS)", lambda: Local(None).close())
        return
    for subject, check in {
        "credentials": lambda: aws_session().client("sts").get_caller_identity(),
        f"stack {stack_name}": lambda: Stack(stack_name),
    }.items():
        yield (finding := _check(subject, check))
        if finding.fault:
            return
    stack = Stack(stack_name)
    for image in sorted({group.image_name for group in spec.groups.values()} if spec else {"cpu"}):
        yield _check(f"image {image}", partial(_check_image, stack, image))
    yield _check("network between nodes", partial(_check_security_groups, stack))
    yield _check("network to S3", partial(_check_routes, stack))
    if spec:
        quotas: dict[str, float] = {}
        yield (finding := _check("quotas readable", lambda: quotas.update(_read_quotas(stack))))
        yield from [] if finding.fault else _check_quotas(spec, quotas)


def _check_image(stack: Stack, image: str) -> None:
    allowed = stack.parameters.get("AllowedRegistries", "").split(",")
    Registry(stack.client("ecr"), stack.outputs["Repository"], allowed, stack.name).pin(image)


def _check_security_groups(stack: Stack) -> None:
    ids = stack.outputs["SecurityGroups"].split(",")
    groups = stack.client("ec2").describe_security_groups(GroupIds=ids)["SecurityGroups"]
    for rule in (rule for group in groups for rule in group["IpPermissions"]):
        ports = rule["IpProtocol"], rule.get("FromPort"), rule.get("ToPort")
        wide = rule["IpProtocol"] == "-1" or ports == ("tcp", 0, 65535)
        if wide and any(pair["GroupId"] in ids for pair in rule["UserIdGroupPairs"]):
            return
    raise SpotrlError(f"add an inbound rule to {ids[0]} that allows all traffic from {ids[0]}")


def _check_routes(stack: Stack) -> None:
    ec2 = stack.client("ec2")
    for subnet in ec2.describe_subnets(SubnetIds=stack.outputs["Subnets"].split(","))["Subnets"]:
        in_vpc = [{"Name": "vpc-id", "Values": [subnet["VpcId"]]}]
        tables = ec2.describe_route_tables(Filters=in_vpc)["RouteTables"]
        table = _table_with(tables, "SubnetId", subnet["SubnetId"]) or _table_with(
            tables, "Main", True
        )
        endpoints = ec2.describe_vpc_endpoints(Filters=in_vpc)["VpcEndpoints"]
        by_endpoint = any(
            each["ServiceName"].endswith(".s3")
            and each["State"].lower() == "available"
            and (
                table["RouteTableId"] in each.get("RouteTableIds", [])
                or each["VpcEndpointType"] == "Interface"
            )
            for each in endpoints
        )
        if not by_endpoint and not any("NatGatewayId" in route for route in table["Routes"]):
            raise SpotrlError(
                f"{subnet['SubnetId']} has no route to S3, and jobs get no public address; "
                f"add an S3 gateway endpoint to {table['RouteTableId']}"
            )


def _table_with(tables: list[Any], field: str, value: object) -> Any:
    return next((t for t in tables if any(a.get(field) == value for a in t["Associations"])), None)


def _read_quotas(stack: Stack) -> dict[str, float]:
    paginator = stack.client("service-quotas").get_paginator("list_service_quotas")
    pages = paginator.paginate(ServiceCode="sagemaker", PaginationConfig={"PageSize": 100})
    return {quota["QuotaName"]: quota["Value"] for page in pages for quota in page["Quotas"]}


def _check_quotas(spec: Spec, quotas: dict[str, float]) -> Iterator[Finding]:
    """A group is fine if its options have room for it between them, beside the groups before it."""
    taken: Counter[str] = Counter()
    for key, group in spec.groups.items():
        names = [f"{kind} for {'spot ' * spot}training job usage" for kind, spot in group.options]
        total = f"Number of instances across all {'spot ' * group.spot}training jobs"
        in_use = Counter[str]() if key == "export" else taken  # Training has ended by then.
        job_size, jobs = (group.count, 1) if key == "primary" else (1, group.count)
        for name in names:
            fitting = min(jobs, int(quotas.get(name, 0) - in_use[name]) // job_size)
            in_use[name] += fitting * job_size
            jobs -= fitting
        in_use[total] += group.count
        short, needed = names[0], in_use[names[0]] + jobs * job_size
        if not jobs:
            short, needed = total, in_use[total]
        have = quotas.get(short, 0 if jobs else needed)
        remedy = f"ask for {needed} in the Service Quotas console, under Amazon SageMaker"
        yield Finding(
            f"quota for {key}", f"'{short}' is {have:g}; {remedy}" if have < needed else None
        )


def try_live(stack_name: str | None, say: Callable[[str], None]) -> Finding:
    subject = "a primary and a secondary reach each other"
    with connect(stack_name) as client:
        run, told, reached = client.submit(_LIVE_SPEC), 0, False
        assert isinstance(run, Run)
        try:
            for status in run.watch():
                for event in run.events(told):
                    if event.kind != "phase":
                        say(f"      {event.text}")
                    told = event.number
                reached = any(set(line["steps_by_node"]) - {"primary"} for line in run.metrics())
                if reached or status.warnings:
                    break
        finally:
            run.stop()
            run.wait()
    why = next(iter(status.warnings.values()), status.reason)
    return Finding(subject, None if reached else f"no samples came from the secondary: {why}")
