import json
import os
import sys

import boto3
import pytest
from moto import mock_aws
from support.waiting import wait_for

from spotrl_contract.protocol.node_files import Heartbeat, Termination
from spotrl_trainer.envs.spaces import conforming
from spotrl_trainer.errors import MachineError, UserError
from spotrl_trainer.node import redaction, secrets
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.node.program import Program

KEY = "0123456789abcdefghijklmnopqrstuvwxyz"
PEM = "-----BEGIN KEY-----\nAAAABBBBCCCCDDDD\n-----END KEY-----"


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv(redaction.NAMES, "KEY PEM PIN DB")
    for name, value in {
        "KEY": KEY,
        "PEM": PEM,
        "PIN": "0001\n",
        "DB": json.dumps({"password": "hunter2", "host": "db", "more": [4711, 'é\\"x']}),
        "SPOTRL_REGION": "us-east-1",
    }.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("", ""),
        ("nothing é", "nothing é"),
        (KEY, "***"),
        (f"a {KEY} b {KEY[:14]}", "a *** b ***"),
        (f"{KEY[20:]}!", "***!"),
        (repr(PEM), "'***'"),
        ("pin=0001.", "pin=***."),
        ('hunter2 at db, and 4711 by é\\"x', "*** at db, and *** by ***"),
        (repr('é\\"x'), "'***'"),
    ],
)
def test_a_secret_is_masked_whole_cut_short_or_escaped(text, shown):
    assert redaction.redact(text) == shown


def test_only_the_free_text_of_a_report_is_masked():
    heartbeat = Heartbeat(last_env_crash=KEY, warnings={"a": KEY})
    ending = Termination(
        outcome="finished", reason=KEY, corrupt=["000001-00000001"], heartbeat=heartbeat
    )
    masked = redaction.redact_report(ending)
    assert (KEY in masked.model_dump_json(), masked.corrupt) == (False, ending.corrupt)


@pytest.mark.parametrize("shown", [3, 11])
def test_text_is_masked_before_it_is_cut(tmp_path, shown):
    start, end = KEY[:shown], KEY[-shown:]
    ending = Termination(
        outcome="user_error",
        reason="." * (1000 - shown) + KEY,
        traceback=KEY + "." * (8000 - shown),
    )
    Mailbox(tmp_path).post(ending)
    texts = [(tmp_path / "Termination.json").read_text()]
    texts.append(str(conforming.MismatchError("", "." * (12 - shown) + KEY + "." * 99, "")))

    line = f"{KEY}{'.' * (6000 - 300 - 2 * shown)}\n{'.' * (300 - shown)}{KEY}"
    program = Program([sys.executable, "-c", f"exit({line!r})"], {}, len)
    wait_for(lambda: not program.is_running)
    program.close()
    texts += [program.last_lines, program.how_it_ended]

    with (tmp_path / "log").open("w") as log:
        (tmp_path / "printed").write_text("." * (2**16 - shown) + KEY + "\nthe end")
        redaction._relay(os.open(tmp_path / "printed", os.O_RDONLY), log.fileno())
    texts.append((tmp_path / "log").read_text())
    assert texts[-1].endswith(".***\nthe end")
    assert [text[-40:] for text in texts if start in text or end in text] == []


def test_a_node_fetches_a_secret_or_says_why_not(monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(MachineError, match="need a route"):
        secrets._fetch("KEY", "rl/key")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with mock_aws():
        boto3.client("secretsmanager").create_secret(Name="rl/key", SecretString=KEY)
        boto3.client("secretsmanager").create_secret(Name="rl/bytes", SecretBinary=b"1")
        assert secrets._fetch("KEY", "rl/key") == KEY
        for name in ("rl/none", "rl/bytes"):
            with pytest.raises(UserError, match=r"secrets\.KEY: "):
                secrets._fetch("KEY", name)
