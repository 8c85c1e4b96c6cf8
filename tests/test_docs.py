import re
from pathlib import Path

import typer
from pydantic import BaseModel

from spotrl.cli import app
from spotrl_contract import spec

DOCS = Path(__file__).parent.parent / "docs"


def commands(group, path="spotrl"):
    for name, command in group.commands.items():
        nested = hasattr(command, "commands")
        yield from commands(command, f"{path} {name}") if nested else [(f"{path} {name}", command)]


def test_every_command_and_flag_is_in_the_reference():
    rows = re.findall(r"^\| `(spotrl .*?)`", (DOCS / "cli.md").read_text(), re.MULTILINE)
    documented = {
        re.match(r"[a-z ]+", row)[0].strip(): set(re.findall(r"--[\w-]+", row)) for row in rows
    }
    assert documented == {
        name: {flag for each in command.params for flag in each.opts if flag[0] == "-"}
        - {"--stack"}
        for name, command in commands(typer.main.get_command(app))
    }


def test_every_key_of_the_spec_is_in_the_reference():
    words = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", (DOCS / "spec.md").read_text()))))
    models = [
        each
        for each in vars(spec).values()
        if isinstance(each, type) and issubclass(each, BaseModel)
    ]
    assert {
        key for model in models if model is not BaseModel for key in model.model_fields
    } <= words
