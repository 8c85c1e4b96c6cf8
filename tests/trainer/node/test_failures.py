import errno

import pytest

from spotrl_contract.storage.bucket import UnavailableError
from spotrl_trainer.errors import UserError
from spotrl_trainer.node.failures import ending_for


@pytest.mark.parametrize(
    ("error", "outcome", "reason"),
    [
        (OSError(errno.ENOSPC, "No space"), "system_error", "the disk is full"),
        (MemoryError(), "system_error", "out of memory"),
        (UnavailableError("S3 failed"), "system_error", "S3 failed"),
        (UserError("a bad setting"), "user_error", "a bad setting"),
        (KeyError("size"), "user_error", "KeyError: 'size'"),
    ],
)
def test_errors_get_their_class_and_their_name(error, outcome, reason):
    ending = ending_for(error, otherwise="user_error")
    assert ending.outcome == outcome
    assert reason in ending.reason


def test_an_exception_is_laid_at_the_users_last_line():
    try:
        exec(compile("import json\njson.loads('')", "/opt/ml/code/env.py", "exec"))
    except ValueError as error:
        assert ending_for(error, "user_error").reason.endswith("(at env.py:2)")  # noqa: PT017
