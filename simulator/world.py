"""A simulated AWS account with the stack deployed in it."""

import io
import json
import logging
import pkgutil
import random
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self
from unittest import mock

from botocore.exceptions import ReadTimeoutError
from greenlet import getcurrent

import spotrl_functions
from simulator.clock import Clock
from simulator.machines import Machine, Machines
from simulator.promises import ALWAYS, Promises
from simulator.promises.check import Check
from simulator.s3 import S3, Request, failure
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import Bucket, UnavailableError
from spotrl_contract.version import IMAGE_LABEL, VERSION
from spotrl_coordinator.cloud import Cloud
from spotrl_local import BUCKET, ecr, events
from spotrl_local.sagemaker import ApiError, Conditions, SageMaker, machine_s
from spotrl_local.template import Function, Template

_TICK_S = 5
_LAMBDA_RETRIES_S = (60, 120)


@dataclass
class Faults:
    """Chances, for each event or each AWS call, and switches."""

    event_lost: float = 0
    event_repeated: float = 0
    event_late: float = 0
    call_slow: float = 0
    call_failed: float = 0
    reply_lost: float = 0
    crash: float = 0
    coordinator_down: bool = False
    s3_down: bool = False
    s3_down_for_nodes: bool = False
    sns_down: bool = False
    creates_throttled: bool = False
    stalled: int = 0  # Invocations that are being held up on purpose.


_NO_FAULTS = Faults()


class Crash(BaseException):
    """An invocation dies, or reaches its timeout."""


class _Client:
    def __init__(self, call: Callable[[str, Request], Any]) -> None:
        self._call = call

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        return lambda **request: self._call(operation, request)


class World:
    """Use it in a `with` block. Its promises are checked at every write and every call."""

    def __init__(
        self,
        seed: int = 0,
        sweep_s: float = 60,
        promises: tuple[type[Check], ...] = ALWAYS,
        offset_s: float = 0,
        zones: int = 1,
        **parameters: object,
    ) -> None:
        """Its subnets are in so many `zones`. Runs are isolated only if the parameters say so."""
        self.seed = seed
        self.random = random.Random(seed)
        self.clock = Clock(offset_s)
        self.faults = Faults()
        self.template = Template(**{"IsolateRuns": "false"} | parameters)
        subnets = self.template.environment["SPOTRL_SUBNETS"].split(",")
        self.zone_of = {subnet: n % zones for n, subnet in enumerate(subnets)}
        self._functions = self.template.functions
        self._handlers = {f.name: pkgutil.resolve_name(f.handler) for f in self._functions}
        self._timeout_s = self.template.part("Globals", "Function", "Timeout")
        self.most_runs = int(self.template.environment["SPOTRL_MAX_CONCURRENT_RUNS"])
        self.s3 = S3(self.clock.now, self._object_changed)
        self.machines = Machines(self._node_bucket, self.clock.now)
        conditions = Conditions(starting_s=30, downloading_s=15)
        self.sagemaker = SageMaker(self.machines, self.clock.now, self._emit, conditions)
        self.machines.network_of = lambda job: subnets.index(
            self.sagemaker.subnet_of(job) or subnets[0]
        )
        self.records: dict[str, Record] = {}  # As last written, which the promises see to.
        self.promises = Promises(self, promises)
        # What has been done to the world, for the promises to go by.
        self.spotless = True  # AWS has had no fault so far.
        self.corrupted: set[tuple[str, str]] = set()
        self.reclaimed: list[str] = []
        self.stopped_outside: set[str] = set()
        self.calls: Counter[tuple[str, str]] = Counter()
        self.notifications: list[str] = []
        self.invocations_s: list[float] = []
        self.errors: list[BaseException] = []
        self.missing_images: set[str] = set()
        self.image_labels = {IMAGE_LABEL: VERSION}
        self.pushes = 0  # Each gives every tag a new digest.
        self.secrets: set[str] = set()
        # Called before each of the coordinator's calls. It may sleep, or raise.
        self.before_call: Callable[[str, Request], object] = lambda operation, request: None
        self.after_call = self.before_call
        self._invocations: dict[object, tuple[Function, float]] = {}  # And when each began.
        self.tick_gap_s: Callable[[], float] = lambda: _TICK_S
        self.clock.after(_TICK_S, self._keep_ticking)
        self.clock.every(sweep_s, self._schedule)

    def __enter__(self) -> Self:
        client = _Client(self._coordinator_call)
        cloud = Cloud.connect(self.template.environment, lambda *_, **__: client)
        connected = partial(replace, cloud, now=self.clock.now, sleep=self.clock.sleep)
        self._patches = stack = ExitStack()
        for patch in (
            mock.patch.object(spotrl_functions, "cloud", connected),
            mock.patch("secrets.token_hex", lambda n: self.random.randbytes(n).hex()),
            mock.patch.object(record_store, "parse", lru_cache(16)(record_store.parse)),
        ):
            stack.enter_context(patch)
        stack.enter_context(redirect_stdout(io.StringIO()))
        logging.disable()
        stack.callback(logging.disable, logging.NOTSET)
        return self

    def __exit__(self, *_: object) -> None:
        self._patches.close()

    @property
    def invocation(self) -> tuple[Function, float]:
        """The function that is making a call, and when it was invoked."""
        return self._invocations[getcurrent()]

    def submit(self, name: str = "run", **spec: Any) -> None:
        least = {"algorithm": "PPO", "env": "CartPole-v1", "stop": {"iterations": 30}}
        self.s3.write(f"{keys.JOBS}{name}.json", json.dumps(least | spec).encode())

    def request(self, kind: keys.AnyRequestKind, run: str = "run", **asked: Any) -> None:
        self.s3.write(keys.RunKeys(run).request(kind), json.dumps(asked).encode() if asked else b"")

    def record(self, run: str = "run") -> Record:
        return self.records[run]

    def head(self, run: str = "run") -> Machine:
        head = self.record(run).head
        return next(m for m in self.machines.everyone() if head and m.node.boot == head.boot)

    @property
    def bucket(self) -> Bucket:
        """As a node or a user sees it."""
        return self._node_bucket(lambda: False)

    def is_billing(self, job: str) -> bool:
        return job in self.sagemaker.live and self.sagemaker.billing(job)

    def instance_s(self, record: Record) -> float:
        """What the run has really used."""
        jobs = (job for name, job in self.sagemaker.jobs.items() if record.id in name)
        return sum(
            machine_s(j, self.clock.now()) * j["ResourceConfig"]["InstanceCount"] for j in jobs
        )

    def run_for(self, seconds: float) -> None:
        end_s = self.clock.seconds + seconds
        self.run_until(lambda: self.clock.seconds >= end_s, seconds + _TICK_S)

    def run_until(self, condition: Callable[[], object], within_s: float = 6 * 3600) -> None:
        end_s = self.clock.seconds + within_s
        while not condition():
            assert self.clock.seconds <= end_s, f"did not happen within {within_s} s"
            self.clock.advance()

    def until(self, condition: Callable[[Record], object], run: str = "run") -> Record:
        self.run_until(lambda: run in self.records and condition(self.record(run)))
        return self.record(run)

    def finish(self, within_s: float = 6 * 3600) -> None:
        """Runs until every inbox is empty, every run is over, and nothing is billing."""
        busy = (keys.ACTIVE, keys.JOBS, keys.REQUESTS)
        self.run_until(lambda: not (self.sagemaker.live or any(map(self.s3.keys, busy))), within_s)
        unended = [name for name, record in self.records.items() if not record.ended]
        assert not unended, f"{unended} will never be visited again"

    def _chance(self, probability: float) -> bool:
        return probability > 0 and self.random.random() < probability

    def _keep_ticking(self) -> None:
        self.tick()
        self.clock.after(self.tick_gap_s(), self._keep_ticking)

    def tick(self) -> None:
        calm = self.faults == _NO_FAULTS
        self.spotless &= calm
        self.machines.tick()
        self.sagemaker.tick()
        self.promises.time_passed(calm)

    def _schedule(self) -> None:
        for function in self._functions:
            if function.scheduled:
                event = events.scheduled(self.clock.now())
                self.clock.spawn(0, partial(self._invoke, function, event, ()))

    def _object_changed(self, key: str) -> None:
        self.promises.object_changed(key)
        if item := self.s3.items.get(key):
            if key.endswith(keys.TERMINATION):
                job, _, boot = key.split("/")[3:6]
                self.machines.take_termination(job, boot, item.body)
            self._emit(events.object_created(BUCKET, key, len(item.body), item.etag, item.at))

    def _emit(self, event: events.Event) -> None:
        for function in self._functions:
            if function.wakes_on(event) and not self._chance(self.faults.event_lost):
                invoke = partial(self._invoke, function, event, _LAMBDA_RETRIES_S)
                for _ in range(2 if self._chance(self.faults.event_repeated) else 1):
                    longest_s = 600 if self._chance(self.faults.event_late) else 1
                    self.clock.spawn(self.random.uniform(0, longest_s), invoke)

    def _invoke(self, function: Function, event: events.Event, retries_s: tuple[int, ...]) -> None:
        if self.faults.coordinator_down:
            return
        self.calls["coordinator", "invoke"] += 1
        started_s = self.clock.seconds
        self._invocations[getcurrent()] = function, started_s
        try:
            self._handlers[function.name](event, events.LambdaContext(function.name))
        except (Crash, Exception) as error:
            if not isinstance(error, Crash | UnavailableError):
                self.errors.append(error)
            elif retries_s:
                retry = partial(self._invoke, function, event, retries_s[1:])
                self.clock.spawn(retries_s[0], retry)
        del self._invocations[getcurrent()]
        self.invocations_s.append(self.clock.seconds - started_s)

    def _coordinator_call(self, operation: str, request: Request) -> Any:
        slow = self._chance(self.faults.call_slow)
        self.clock.sleep(self.random.uniform(0.005, 40 if slow else 0.04))
        self.before_call(operation, request)
        if self.clock.seconds >= self.invocation[1] + self._timeout_s:
            self.calls["coordinator", "timeout"] += 1
            raise Crash
        if self._chance(self.faults.crash):
            raise Crash
        reply = self._call("coordinator", operation, request)
        self.after_call(operation, request)
        if self._chance(self.faults.crash):
            raise Crash
        return reply

    def _node_bucket(self, is_cut_off: Callable[[], bool]) -> Bucket:
        def call(operation: str, request: Request) -> Any:
            if is_cut_off() or self.faults.s3_down_for_nodes:
                raise ReadTimeoutError(endpoint_url="s3")
            writes_ip = "Body" in request and request["Key"].endswith(keys.IP)
            if writes_ip and self._chance(self.faults.event_late):
                self.clock.after(self.random.uniform(0, 300), partial(self.s3.put_object, request))
                raise ReadTimeoutError(endpoint_url="s3")
            return self._call("node", operation, request)

        client: Any = _Client(call)
        return Bucket(client, BUCKET)

    def _call(self, caller: str, operation: str, request: Request) -> Any:
        self.calls[caller, operation] += 1
        if operation == "describe_subnets":  # Once in a function's life.
            return self._serve(operation, request)
        in_s3 = hasattr(self.s3, operation)
        conditional = "IfMatch" in request or "IfNoneMatch" in request
        writes = conditional and operation == "put_object"
        if (in_s3 and self.faults.s3_down) or self._chance(self.faults.call_failed):
            codes = ["InternalError", "SlowDown" if in_s3 else "ThrottlingException"]
            if writes:
                codes.append("ConditionalRequestConflict")
            raise failure(self.random.choice(codes))
        reply = getattr(self.s3, operation)(request) if in_s3 else self._serve(operation, request)
        if self._chance(self.faults.reply_lost):
            # The SDK's own retry of a conditional write loses to its first attempt.
            raise failure("PreconditionFailed") if writes else ReadTimeoutError(endpoint_url="aws")
        return reply

    def _serve(self, operation: str, request: Request) -> Any:
        name = operation.title().replace("_", "")
        if operation == "publish":
            if self.faults.sns_down:
                raise failure("InternalError")
            return self.notifications.append(request["Message"])
        if operation == "assume_role":
            credentials = dict.fromkeys(["AccessKeyId", "SecretAccessKey", "SessionToken"])
            return {"Credentials": credentials}
        if operation == "describe_subnets":
            subnets = [
                {"SubnetId": id_, "CidrBlock": f"10.0.{n}.0/24", "AvailabilityZone": f"zone-{zone}"}
                for n, (id_, zone) in enumerate(self.zone_of.items())
            ]
            return {"Subnets": subnets}
        if operation == "describe_secret":
            if request["SecretId"] not in self.secrets:
                raise failure("ResourceNotFoundException")
            return {}
        if name in ecr.OPERATIONS:
            return self._serve_ecr(name, request)
        if operation == "create_training_job" and self.faults.creates_throttled:
            raise failure("ThrottlingException")
        try:
            reply = self.sagemaker.call(name, request)
        except ApiError as error:
            raise failure(error.code, str(error)) from None
        self.promises.sagemaker_called(operation, request["TrainingJobName"])
        return reply

    def _serve_ecr(self, operation: str, request: Request) -> Any:
        if operation == "GetDownloadUrlForLayer":
            return ecr.config_link(self.image_labels)
        if request["imageIds"][0].get("imageTag") in self.missing_images:
            raise failure("ImageNotFoundException")
        return ecr.call(operation, {"imageIds": [*request["imageIds"], self.pushes]})
