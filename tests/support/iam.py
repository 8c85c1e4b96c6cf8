"""Judges recorded AWS calls by the template's policies, and by the limits in botocore's models."""

from fnmatch import fnmatchcase

import botocore.session
import regex

from spotrl_local import ACCOUNT, BUCKET, REGION

S3_ACTIONS = {
    "GetObject": "GetObject", "HeadObject": "GetObject", "DeleteObject": "DeleteObject",
    "PutObject": "PutObject", "Copy": "PutObject", "CreateMultipartUpload": "PutObject",
    "UploadPart": "PutObject", "CompleteMultipartUpload": "PutObject",
}  # fmt: skip


def in_bucket(key):
    return f"arn:aws:s3:::{BUCKET}/{key}"


def secret(name):
    return f"arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:{name}-AbCdEf"


def needs(operation, request):
    """Each (action, resource, context) that AWS checks for this call."""
    if operation in S3_ACTIONS:
        yield f"s3:{S3_ACTIONS[operation]}", in_bucket(request["Key"]), {}
        if "IfMatch" in request:
            yield "s3:GetObject", in_bucket(request["Key"]), {}
        if "CopySource" in request:
            yield "s3:GetObject", in_bucket(request["CopySource"]["Key"]), {}
    elif operation == "DeleteObjects":
        yield from (
            ("s3:DeleteObject", in_bucket(o["Key"]), {}) for o in request["Delete"]["Objects"]
        )
    elif operation == "ListObjectsV2":
        yield "s3:ListBucket", f"arn:aws:s3:::{BUCKET}", {}
    elif operation == "AssumeRole":
        yield from ((f"sts:{name}", request["RoleArn"], {}) for name in (operation, "TagSession"))
    elif operation == "DescribeSecret":
        yield "secretsmanager:DescribeSecret", secret(request["SecretId"]), {}
    elif operation == "DescribeSubnets":
        yield "ec2:DescribeSubnets", "*", {}
    elif operation == "Publish":
        yield "sns:Publish", request["TopicArn"], {}
    elif "repositoryName" in request:
        repository = f"{request['registryId']}:repository/{request['repositoryName']}"
        yield f"ecr:{operation}", f"arn:aws:ecr:{REGION}:{repository}", {}
    else:
        job = f"arn:aws:sagemaker:{REGION}:{ACCOUNT}:training-job/{request['TrainingJobName']}"
        kind = request.get("ResourceConfig", {}).get("InstanceType")
        yield f"sagemaker:{operation}", job, {"sagemaker:InstanceTypes": kind}
        if operation == "CreateTrainingJob":
            yield "sagemaker:AddTags", job, {}
            yield (
                "iam:PassRole",
                request["RoleArn"],
                {"iam:PassedToService": "sagemaker.amazonaws.com"},
            )


def allows(template, principal, action, resource, context=None):
    """`principal` is a role, a policy or an endpoint. `context` has any tags of the session."""
    made, context = template.resources, context or {}
    own = made[principal]["Properties"]
    attached = [
        resource["Properties"]
        for resource in made.values()
        if f"local-{principal}" in resource.get("Properties", {}).get("Roles", [])
    ]
    effects = {
        statement["Effect"]
        for policy in [*own.get("Policies", [own]), *attached]
        for statement in policy["PolicyDocument"]["Statement"]
        if _matches(action, statement["Action"], context)
        and _matches(resource, statement["Resource"], context)
        and _holds(statement.get("Condition", {}), context)
    }
    return effects == {"Allow"}


def _matches(value, patterns, context):
    def variable(match):  # One with no value and no default matches nothing.
        return context.get(match[1], match[2] or "\0")

    return any(
        fnmatchcase(value, regex.sub(r"\$\{([^,}]+)(?:, '(.*)')?}", variable, pattern))
        for pattern in ([patterns] if isinstance(patterns, str) else patterns)
    )


def _holds(condition, context):
    assert condition.keys() <= {"StringEquals", "ForAllValues:StringLike", "Bool"}
    tests = [pair for operator in condition.values() for pair in operator.items()]
    return all(_matches(context.get(key) or "", patterns, context) for key, patterns in tests)


def violations(operation, request, service="sagemaker"):
    """botocore itself checks neither maximums, nor patterns, nor enums."""
    model = botocore.session.get_session().get_service_model(service)
    return list(_walk(model.operation_model(operation).input_shape, request, operation))


def _walk(shape, value, path):
    limits = shape.metadata
    if shape.type_name == "structure":
        yield from (
            f"{path}.{name} is missing" for name in shape.required_members if name not in value
        )
        for name, member in value.items():
            yield from _walk(shape.members[name], member, f"{path}.{name}")
        return
    size = len(value) if hasattr(value, "__len__") else value
    if not limits.get("min", size) <= size <= limits.get("max", size):
        yield f"{path} has the size {size}"
    if value not in limits.get("enum", [value]):
        yield f"{path} is not in its enum"
    if "pattern" in limits and not regex.fullmatch(limits["pattern"], value):
        yield f"{path} does not match its pattern"
    if shape.type_name == "list":
        for item in value:
            yield from _walk(shape.member, item, path)
    if shape.type_name == "map":
        for key, item in value.items():
            yield from _walk(shape.key, key, path)
            yield from _walk(shape.value, item, f"{path}.{key}")
