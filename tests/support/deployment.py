"""An AWS account for `sam deploy`: moto, mended where it would pass falsely, plus what it lacks.

Events, rules and Lambda's Runtime API are served here from what was really deployed.
"""

import io
import json
import os
import queue
import re
import subprocess
import sys
import threading
import zipfile
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import boto3
from moto.cloudformation import models as cloudformation
from moto.cloudformation import parsing
from moto.ec2.models import EC2Backend
from moto.ecr.responses import ECRResponse
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from samtranslator.translator.transform import transform
from samtranslator.yaml_helper import yaml_parse
from werkzeug import Request, Response
from werkzeug.serving import make_server

from simulator.machines import Machines
from spotrl_contract.storage.bucket import Bucket
from spotrl_contract.version import IMAGE_LABEL, VERSION
from spotrl_local import ecr, events
from spotrl_local.api import Api
from spotrl_local.sagemaker import SageMaker
from spotrl_local.template import matches


def now():
    return datetime.now(UTC)


def product(usage, dollars):
    """As the Price List has one."""
    rates = {"priceDimensions": {"A.B.C": {"unit": "Hrs", "pricePerUnit": {"USD": f"{dollars}"}}}}
    attributes = {"attributes": {"usagetype": usage}}
    return json.dumps({"product": attributes, "terms": {"OnDemand": {"A.B": rates}}})


def mend_moto(monkeypatch):
    create, execute = (
        cloudformation.CloudFormationBackend.create_change_set,
        cloudformation.CloudFormationBackend.execute_change_set,
    )

    def create_translated(backend, stack_name, change_set_name, template, *rest, **options):
        if "AWS::Serverless" in template:
            template = json.dumps(transform(yaml_parse(template), {}, None))
        return create(backend, stack_name, change_set_name, template, *rest, **options)

    def execute_with_outputs(backend, change_set_name, stack_name=None):
        execute(backend, change_set_name, stack_name)
        for stack in backend.stacks.values():
            stack._parse_template()
            stack.output_map = stack._create_output_map()

    def clean_without_gaps(node, resources, clean=parsing.clean_json):
        if isinstance(node, dict) and str(node.get("Ref")).startswith("aws:"):
            return (
                None  # moto reads an inner Sub's result again, and takes IAM's variables for Refs.
            )
        cleaned = clean(node, resources)  # moto leaves None where a list has AWS::NoValue.
        return (
            [item for item in cleaned if item is not None] if isinstance(cleaned, list) else cleaned
        )

    def associate(backend, route_table_id, subnet_id):
        return SimpleNamespace(
            id=backend.associate_route_table(route_table_id, subnet_id=subnet_id)
        )

    def config_link(_):
        return json.dumps(ecr.config_link({IMAGE_LABEL: VERSION}))

    monkeypatch.setattr(ECRResponse, "get_download_url_for_layer", config_link)
    monkeypatch.setattr(EC2Backend, "create_subnet_association", associate)
    monkeypatch.setattr(parsing, "clean_json", clean_without_gaps)
    monkeypatch.setattr(
        cloudformation.CloudFormationBackend, "create_change_set", create_translated
    )
    monkeypatch.setattr(
        cloudformation.CloudFormationBackend, "execute_change_set", execute_with_outputs
    )


class Account:
    def __init__(self, folder):
        self.folder, self.quotas, self.errors, self.invoked = folder, {}, [], set()
        self.default_quotas, self.prices = {}, {}
        self._moto, self._moto_lock = (
            DomainDispatcherApplication(create_backend_app),
            threading.Lock(),
        )
        self._inboxes, self._answers, self._rules, self._processes = {}, {}, [], []
        self.delivering = False
        self._lock, self._closed = threading.RLock(), threading.Event()
        self.machines = Machines(lambda _: Bucket(self._s3, self.bucket), now)
        self.machines.script.iteration_s = 0.3
        self.machines.prefix = "10.77"
        self.sagemaker = SageMaker(self.machines, now, self._emit)
        self._stand_ins = Api("testing", None, self._call)
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        self._s3 = self.client("s3")
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def client(self, service):
        return boto3.client(service, endpoint_url=self.endpoint)

    def start_functions(self, stack_name):
        """Runs each deployed zip, with its layers, under Lambda's own runtime client."""
        backend = cloudformation.cloudformation_backends["123456789012"]["us-east-1"]
        resources = backend.get_stack(stack_name).resource_map
        declared = resources._resource_json_map
        stack = self.client("cloudformation").describe_stacks(StackName=stack_name)["Stacks"][0]
        self.outputs = {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}
        self.bucket = self.outputs["Bucket"]
        notifies = declared["Bucket"]["Properties"]["NotificationConfiguration"]
        assert notifies["EventBridgeConfiguration"]["EventBridgeEnabled"]
        for name, resource in declared.items():
            properties = resource.get("Properties", {})
            if resource["Type"] == "AWS::Lambda::Function":
                layers = [
                    declared[ref["Ref"]]["Properties"]["Content"]
                    for ref in properties.get("Layers", [])
                ]
                self._start(name, resources[name], properties["Code"], layers)
            elif resource["Type"] == "AWS::Events::Rule":
                rule = self.client("events").describe_rule(Name=resources[name].name)
                target = properties["Targets"][0]["Arn"]["Fn::GetAtt"][0]
                self._rules.append((json.loads(rule.get("EventPattern") or "null"), target))
        threading.Thread(target=self._tick, daemon=True).start()

    def sweep(self):
        for pattern, target in self._rules:
            if pattern is None:
                self._inboxes[target].put(events.scheduled(now()))

    def invoke(self, name, event):
        self._inboxes[name].put(event)
        return self._answers[name].get(timeout=120)

    def close(self):
        self._closed.set()
        for process in self._processes:
            process.kill()
            process.wait()
        self._server.shutdown()

    def _unzip(self, location):
        folder = self.folder / location["S3Key"].replace("/", "-")
        if not folder.exists():
            body = self._s3.get_object(Bucket=location["S3Bucket"], Key=location["S3Key"])["Body"]
            zipfile.ZipFile(io.BytesIO(body.read())).extractall(folder)
        return folder

    def _runtime_client(self):
        folder = self.folder / "runtime"
        if not folder.exists():
            folder.mkdir()
            for name in ("awslambdaric", "runtime_client", "simplejson", "snapshot_restore_py"):
                origin = Path(find_spec(name).origin)
                origin = origin.parent if origin.name == "__init__.py" else origin
                (folder / origin.name).symlink_to(origin)
        return folder

    def _start(self, name, function, code, layers):
        self._inboxes[name], self._answers[name] = queue.Queue(), queue.Queue()
        runtime_api = make_server("127.0.0.1", 0, self._runtime_api(name), threaded=True)
        threading.Thread(target=runtime_api.serve_forever, daemon=True).start()
        path = [
            self._unzip(code),
            *(self._unzip(layer) / "python" for layer in layers),
            self._runtime_client(),
        ]
        environment = {k: v for k, v in os.environ.items() if k.startswith("AWS_")}
        environment |= {k: str(v) for k, v in function.environment_vars.items()} | {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{runtime_api.server_port}",
            "PYTHONPATH": os.pathsep.join(map(str, path)),
        }
        # -S, or the editable install would hide a module that is missing from the layer.
        command = [sys.executable, "-S", "-m", "awslambdaric", function.handler]
        self._processes.append(subprocess.Popen(command, env=environment, cwd=path[0]))

    def _runtime_api(self, name):
        @Request.application
        def serve(request):
            if request.path.endswith("/next"):
                event = self._inboxes[name].get()
                self.invoked.add(name)
                return Response(json.dumps(event), content_type="application/json", headers={
                    "Lambda-Runtime-Aws-Request-Id": event.get("id", "direct"),
                    "Lambda-Runtime-Deadline-Ms": str(int(now().timestamp() + 60) * 1000),
                    "Lambda-Runtime-Invoked-Function-Arn": name,
                })  # fmt: skip
            if request.path.endswith("/error"):
                self.errors.append(request.get_data(as_text=True))
            self._answers[name].put(json.loads(request.get_data()))
            return Response("{}", 202)

        return serve

    def _tick(self):
        while not self._closed.wait(0.1):
            with self._lock:
                self.machines.tick()
                self.sagemaker.tick()

    def _emit(self, event):
        for pattern, target in self._rules:
            if self.delivering and pattern and matches(pattern, event):
                self._inboxes[target].put(event)

    def _call(self, operation, request):
        if operation.endswith("ServiceQuotas"):
            quotas = self.default_quotas if "Default" in operation else self.quotas
            return {"Quotas": [{"QuotaName": k, "Value": v} for k, v in quotas.items()]}
        if operation == "GetProducts":
            name = next(
                condition["Value"]
                for condition in request["Filters"]
                if "ml." in condition["Value"]
            )
            kinds = {"Host": 99, "Train": self.prices[name]} if name in self.prices else {}
            return {"PriceList": [product(f"USE1-{k}:{name}", price) for k, price in kinds.items()]}
        with self._lock:
            return self.sagemaker.call(operation, request)

    def _serve(self, environ, start_response):
        request, scope = Request(environ), environ.get("HTTP_AUTHORIZATION", "")
        if any(f"/{name}/" in scope for name in ("sagemaker", "servicequotas", "pricing")):
            # The stand-ins know one key, and a job is created with a session's own.
            environ["HTTP_AUTHORIZATION"] = re.sub(r"=ASIA\w+", "=testing", scope)
            return self._stand_ins(environ, start_response)
        with self._moto_lock:
            response = Response.from_app(self._moto, environ, buffered=True)
        bucket, _, key = request.path[1:].partition("/")
        if "/s3/" in scope and request.method == "PUT" and key and response.status_code == 200:
            self._emit(
                events.object_created(bucket, key, 0, response.headers.get("ETag", ""), now())
            )
        return response(environ, start_response)
