"""Rows of text in columns."""

from collections.abc import Sequence

from spotrl.history.run_list import Summary
from spotrl.text import length, plain
from spotrl_contract.protocol.audit import Deed


def aligned(rows: Sequence[Sequence[str]]) -> str:
    cells = [[" ".join(plain(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def of_runs(summaries: list[Summary]) -> str:
    """With no heading, so that scripts find a run on every line."""
    return aligned(list(map(_row, summaries)))


def of_deeds(deeds: list[Deed]) -> str:
    heading = ["time", "run", "action", "requester", "from", "request"]
    rows = []
    for deed in deeds:
        time, action = f"{deed.at.astimezone():%F %T}", f"{deed.action} {deed.name or ''}"
        rows.append([time, deed.run, action, deed.requester, deed.address, deed.request_id])
    return aligned([heading, *rows])


def _row(summary: Summary) -> list[str]:
    first = summary._runs[0]
    dollars = "" if summary.dollars is None else f", ${summary.dollars:,.2f}"
    return [
        summary.name,
        f"{summary.created_at.astimezone():%Y-%m-%d %H:%M}",
        summary.state,
        summary.algorithm or "",
        summary.env or "",
        f"{summary.env_steps:,} steps",
        "no return" if summary.episode_return is None else f"return {summary.episode_return:,.1f}",
        f"machines {length(3600 * summary.instance_hours)}{dollars}",
        (first.name == summary.name and first.reason) or "",
    ]
