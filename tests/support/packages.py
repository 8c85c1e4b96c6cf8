"""Prints what the image must hold: all that the trainer needs, at this environment's versions."""

import tomllib
from importlib import metadata

from packaging.requirements import Requirement

from support import ROOT

CLIENT_ONLY = {"pathspec", "jinja2", "rich", "spotrl", "typer"}


def needed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = map(Requirement, project["dependencies"] + extras["trainer"] + extras["dm-env-rpc"])
    pending, seen, pins = [(r, {""}) for r in wanted if r.name not in CLIENT_ONLY], set(), set()
    while pending:
        requirement, extras = pending.pop()
        marker = requirement.marker
        if str(requirement) in seen or not any(
            not marker or marker.evaluate({"extra": e}) for e in extras
        ):
            continue
        seen.add(str(requirement))
        found = metadata.distribution(requirement.name)
        pins.add(f"{found.name}=={found.version.removesuffix('+cpu')}")
        if found.name != "torch" or "+cpu" in found.version:
            own = found.requires or []
        else:  # The GPU variant lets pip choose these.
            own = [r for r in found.requires if not r.startswith(("nvidia", "cuda", "triton"))]
        pending += [(Requirement(text), requirement.extras | {""}) for text in own]
    return sorted(
        (pin for pin in pins if not pin.startswith(("setuptools=", "wheel="))), key=str.lower
    )


if __name__ == "__main__":
    print(*needed(), sep="\n")
