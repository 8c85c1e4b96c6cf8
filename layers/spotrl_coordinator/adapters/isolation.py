"""With IsolateRuns, a job's session has tags that say what the trainer's role lets it reach."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec.schema.model import Spec

MOST_READS = 10  # template.yaml has a line for each. A session's tags share about 2 KB.
_TAG_VALUE = re.compile(r"[\w .:/=+@-]{1,256}")


def session_tags(record: Record) -> dict[str, str]:
    reads = {f"spotrl-{n}": _prefix(read) for n, read in enumerate(_reads(record.spec), 1)}
    return {"spotrl-run": record.name, **reads}


def faults(spec: Spec) -> Iterator[str]:
    runs = [spec.warm_start_checkpoint, *spec.baselines.values()]  # Not yet frozen.
    if (count := len({*_reads(spec), *(n for n in runs if n and ":" not in n)})) > MOST_READS:
        yield (
            f"inputs: with the stack's IsolateRuns, source, warm_start, baselines and inputs may "
            f"name {MOST_READS} places in all, not {count}; put some in one folder"
        )
    for name, address in spec.inputs.items():
        if not _TAG_VALUE.fullmatch(_prefix(address)):
            yield (
                f"inputs.{name}: with the stack's IsolateRuns, an address may have up to 256 "
                "letters, digits and _.:/=+-@"
            )


def _reads(spec: Spec) -> list[str]:
    return list(dict.fromkeys([*spec.stored_files, *spec.inputs.values()]))


def _prefix(address: str) -> str:
    """A frozen copy is told by its hash. The slash keeps out buckets with longer names."""
    bucket, _, key = address.removeprefix("s3://").partition("/")
    return f"{bucket}/{key.partition('-')[0] if key.startswith(keys.FROZEN) else key}"


@dataclass(frozen=True)
class Launcher:
    role: str
    sts: Any
    connect: Callable[..., Any]  # To SageMaker, with these credentials.

    def client_for(self, record: Record) -> Any:
        tags = [{"Key": key, "Value": value} for key, value in session_tags(record).items()]
        session = self.sts.assume_role(
            RoleArn=self.role, RoleSessionName=f"spotrl-{record.id}", Tags=tags
        )["Credentials"]
        return self.connect(
            aws_access_key_id=session["AccessKeyId"],
            aws_secret_access_key=session["SecretAccessKey"],
            aws_session_token=session["SessionToken"],
        )
