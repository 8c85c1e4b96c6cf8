"""Who did what to a run. It is kept apart from the run, which it outlives."""

from datetime import datetime

from spotrl_contract.protocol.file import File

UNKNOWN = "unknown"


class Deed(File):
    at: datetime
    run: str
    action: str
    name: str | None = None  # That was published, or taken away.
    requester: str = UNKNOWN  # S3's events give the account, or the AWS service, and no more.
    address: str = UNKNOWN
    request_id: str = UNKNOWN  # Finds the person in S3's access log, or in CloudTrail.
