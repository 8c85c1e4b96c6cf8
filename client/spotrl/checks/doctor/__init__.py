"""Finds what would make a first run fail, before it is paid for."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from spotrl.backends.targets import Local, Stack, aws_session
from spotrl.checks.doctor.findings import Finding, check
from spotrl.checks.doctor.live import try_live
from spotrl.submit import specs
from spotrl_contract.errors import SpotrlError
from spotrl_contract.spec.schema.model import Spec
from spotrl_coordinator.adapters.registry import Registry
from spotrl_coordinator.settings import items


def diagnose(
    stack: str | None = None, spec: specs.SpecLike | None = None, live: bool = False
) -> list[Finding]:
    """With `live`, and if all else is well, it also starts two small machines."""
    findings = list(examine(stack, specs.validate(spec) if spec else None))
    well = not any(finding.fault for finding in findings)
    return [*findings, *try_live(stack, lambda _: None)] if live and well else findings


def examine(stack_name: str | None, spec: Spec | None) -> Iterator[Finding]:
    if stack_name is None:
        yield check("local cloud (pass --stack to check AWS)", lambda: Local(None).close())
        return
    for subject, attempt in {
        "credentials": lambda: aws_session().client("sts").get_caller_identity(),
        f"stack {stack_name}": lambda: Stack(stack_name).require_same_version(),
    }.items():
        yield (finding := check(subject, attempt))
        if finding.fault:
            return
    stack = Stack(stack_name)
    for image in sorted({group.image_name for group in spec.groups.values()} if spec else {"cpu"}):
        yield check(f"image {image}", partial(_check_image, stack, image))
    yield check("network between nodes", partial(_check_security_groups, stack))
    yield check("network to S3", partial(_check_routes, stack, "s3"))
    if spec and spec.secrets:
        yield check("network to Secrets Manager", partial(_check_routes, stack, "secretsmanager"))
    if spec:
        quotas: dict[str, float] = {}
        yield (finding := check("quotas readable", lambda: quotas.update(_read_quotas(stack))))
        if not finding.fault:
            yield from _check_quotas(spec, quotas)


def _check_image(stack: Stack, image: str) -> None:
    allowed = items(stack.parameters.get("AllowedRegistries", ""))
    Registry(stack.client("ecr"), stack.outputs["Repository"], allowed, stack.name).pin(image)


def _check_security_groups(stack: Stack) -> None:
    ids = items(stack.outputs["SecurityGroups"])
    groups = stack.client("ec2").describe_security_groups(GroupIds=ids)["SecurityGroups"]
    for rule in (rule for group in groups for rule in group["IpPermissions"]):
        ports = rule["IpProtocol"], rule.get("FromPort"), rule.get("ToPort")
        wide = rule["IpProtocol"] == "-1" or ports == ("tcp", 0, 65535)
        if wide and any(pair["GroupId"] in ids for pair in rule["UserIdGroupPairs"]):
            return
    raise SpotrlError(f"add an inbound rule to {ids[0]} that allows all traffic from {ids[0]}")


def _check_routes(stack: Stack, service: str) -> None:
    ec2 = stack.client("ec2")
    for subnet in ec2.describe_subnets(SubnetIds=items(stack.outputs["Subnets"]))["Subnets"]:
        in_vpc = [{"Name": "vpc-id", "Values": [subnet["VpcId"]]}]
        tables = ec2.describe_route_tables(Filters=in_vpc)["RouteTables"]
        associated = _table_with(tables, "SubnetId", subnet["SubnetId"])
        table = associated or _table_with(tables, "Main", True)
        endpoints = ec2.describe_vpc_endpoints(Filters=in_vpc)["VpcEndpoints"]
        by_endpoint = any(
            endpoint["ServiceName"].endswith(f".{service}")
            and endpoint["State"].lower() == "available"
            and (
                table["RouteTableId"] in endpoint.get("RouteTableIds", [])
                or endpoint["VpcEndpointType"] == "Interface"
            )
            for endpoint in endpoints
        )
        if not by_endpoint and not any(map(_leads_out, table["Routes"])):
            remedy = (
                f"add an S3 gateway endpoint to {table['RouteTableId']}"
                if service == "s3"
                else "set the stack's InternetAccess, or add an endpoint to your own VPC"
            )
            raise SpotrlError(f"{subnet['SubnetId']} has no route there; {remedy}")


def _leads_out(route: Any) -> bool:
    """By a NAT, a transit gateway or a firewall. An internet gateway needs a public address."""
    is_direct = route.get("GatewayId", "").startswith("igw-")
    is_default = route.get("DestinationCidrBlock") == "0.0.0.0/0" and not is_direct
    return route.get("State") != "blackhole" and (is_default or "NatGatewayId" in route)


def _table_with(tables: list[Any], field: str, value: object) -> Any:
    return next((t for t in tables if any(a.get(field) == value for a in t["Associations"])), None)


def _read_quotas(stack: Stack) -> dict[str, float]:
    """One that was never changed is listed only among the defaults."""
    client = stack.client("service-quotas", retries="adaptive")
    query = {"ServiceCode": "sagemaker", "PaginationConfig": {"PageSize": 100}}
    return {
        quota["QuotaName"]: quota["Value"]
        for listing in ("list_aws_default_service_quotas", "list_service_quotas")
        for page in client.get_paginator(listing).paginate(**query)
        for quota in page["Quotas"]
    }


def _job_kind(spot: bool) -> str:
    return "spot training job" if spot else "training job"


def _check_quotas(spec: Spec, quotas: dict[str, float]) -> Iterator[Finding]:
    """A group is fine if its options have room for it between them, beside the groups before it."""
    taken: Counter[str] = Counter()
    for key, group in spec.groups.items():
        names = [f"{kind} for {_job_kind(spot)} usage" for kind, spot in group.options]
        total = f"Number of instances across all {_job_kind(group.spot)}s"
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
