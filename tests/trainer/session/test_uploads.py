from functools import partial

import boto3
import pytest
from botocore.stub import Stubber

from spotrl_contract.storage.bucket import Bucket, DeniedError, UnavailableError
from spotrl_trainer.session.checkpoints import uploads


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setattr(uploads.retrying.retry, "sleep", (taken := []).append)
    return taken


def test_an_outage_is_outlasted(pauses):
    def transfer():
        if len(pauses) < 50:
            raise UnavailableError("S3 failed")

    uploads.retrying(transfer)
    assert (len(pauses), pauses[0], pauses[-1]) == (50, 0.5, 15)


def test_a_denied_upload_is_given_up_and_nothing_is_sent_after_it(tmp_path, pauses):
    bucket, queue, sent = Bucket(boto3.client("s3"), "bucket"), uploads.Uploads(), []
    (tmp_path / "file").touch()
    with Stubber(bucket.client) as stub:
        for _ in range(6):
            stub.add_client_error("put_object", "AccessDenied")
        queue.add(partial(bucket.upload, tmp_path / "file", "runs/a/file"))
        queue._queue.put(lambda: sent.append("manifest"))
        with pytest.raises(DeniedError, match=r"runs/a/file.*AccessDenied"):
            queue.finish()
    assert (sent, sum(pauses)) == ([], 15.5)
