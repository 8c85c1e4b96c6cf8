"""Prints the tables of docs/settings.md, from the models of the settings."""

import json

from spotrl_contract.spec.settings.algorithms import BY_NAME, Group, keys_of

MARK = "<!-- The rest is written by `make docs`. -->\n"


def described(group, prefix=""):
    for name, field in group.model_fields.items():
        key = prefix + keys_of(name, field)[0]
        if isinstance(field.default, Group):
            yield from described(type(field.default), f"{key}.")
        else:
            yield key, field.description, field.default


def shown(default):
    return "" if default is None else f"`{json.dumps(default)}`".replace('"', "")


def tables():
    rows = {}
    for algorithm, group in BY_NAME.items():
        for key, meaning, default in described(group):
            rows.setdefault((key, meaning), {})[algorithm] = shown(default)
    sections = {}
    for (key, meaning), defaults in rows.items():
        inner, _, name = key.rpartition(".")
        values = {
            value: [a for a in defaults if defaults[a] == value] for value in defaults.values()
        }
        each = "; ".join(f"{', '.join(names)}: {v or 'none'}" for v, names in values.items())
        users = "All" if len(defaults) == len(BY_NAME) else ", ".join(defaults)
        default = next(iter(values)) if len(values) == 1 else each
        sections.setdefault(inner, []).append(f"| `{name}` | {users} | {default} | {meaning} |\n")
    head = "| Setting | Algorithms | Default | Meaning |\n|---|---|---|---|\n"
    return "".join(
        f"\n### {'.'.join(filter(None, ['config', inner]))}\n\n{head}{''.join(lines)}"
        for inner, lines in sections.items()
    )


if __name__ == "__main__":
    from support import ROOT

    page = ROOT / "docs/settings.md"
    page.write_text(page.read_text().partition(MARK)[0] + MARK + tables())
