import re
import subprocess
import sys

import typer
from pydantic import BaseModel
from support import ROOT, settings_page

import spotrl
from spotrl.cli import app
from spotrl_contract.spec import presets
from spotrl_contract.spec.checks.validation import check_spec
from spotrl_contract.spec.schema import model, paths, sections
from spotrl_contract.spec.schema.search import Distribution, Search

DOCS = ROOT / "docs"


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
        name: {flag for param in command.params for flag in param.opts if flag[0] == "-"}
        - {"--stack"}
        for name, command in commands(typer.main.get_command(app))
    }


def test_every_key_of_the_spec_is_in_the_reference():
    words = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", (DOCS / "spec.md").read_text()))))
    models = [
        value
        for value in (vars(model) | vars(sections)).values()
        if isinstance(value, type) and issubclass(value, BaseModel)
    ]
    assert {
        key for model in models if model is not BaseModel for key in model.model_fields
    } <= words


def test_the_page_of_settings_is_current():
    assert (DOCS / "settings.md").read_text().endswith(settings_page.MARK + settings_page.tables())


def test_every_link_between_pages_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in [*ROOT.glob("*.md"), *DOCS.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)


def test_every_key_of_a_search_is_in_its_page():
    words = set(re.findall(r"`(\w+)`", (DOCS / "search.md").read_text()))
    assert {*Search.model_fields, *Distribution.model_fields} <= words


def test_every_command_in_the_readme_and_the_docs_exists_with_its_flags():
    known = dict(commands(typer.main.get_command(app)))
    text = "".join(path.read_text() for path in [DOCS.parent / "README.md", *DOCS.glob("*.md")])
    scripts = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    used = re.findall(r"`(spotrl [^`]*)`", text) + re.findall(
        r"(?:^|bin/)(spotrl [^#\n]*)", scripts, re.MULTILINE
    )
    assert len(used) > 20
    for line in used:
        command = next(known[name] for name in known if f"{line} ".startswith(f"{name} "))
        assert set(re.findall(r"--[\w-]+", line)) <= {
            flag for p in command.params for flag in p.opts
        }, line
    targets = set(re.findall(r"^([\w-]+):", (DOCS.parent / "Makefile").read_text(), re.MULTILINE))
    assert set(re.findall(r"(?:^|`)make ([\w-]+)", text, re.MULTILINE)) <= targets


def test_every_spec_in_the_docs_is_valid():
    text = "".join(path.read_text() for path in [DOCS.parent / "README.md", *DOCS.glob("*.md")])
    blocks = re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)
    assert len(blocks) > 3
    for block in blocks:
        check_spec(presets.extended(paths.read_spec(block.encode())))


def test_every_public_name_is_in_the_reference():
    words = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", (DOCS / "cli.md").read_text()))))
    methods = {
        n
        for kind in (spotrl.Client, spotrl.Run, spotrl.Group, spotrl.Search)
        for n in vars(kind)
        if n[0] != "_"
    }
    assert {*spotrl.__all__, *methods} <= words


def test_help_loads_nothing_slow():
    code = (
        "import sys, spotrl.cli; print({'boto3', 'pydantic', 'rich', 'jinja2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
