"""One HTML page about a run, group, search or comparison. It has no script, and loads nothing."""

import base64
import html
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import jinja2

from spotrl.history import costs, leaderboard
from spotrl.report import charts, timeline, trials
from spotrl.text import length, plain
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Event, Record
from spotrl_contract.spec import differences
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import Bucket
from spotrl_contract.storage.metrics import Line

_LARGEST_VIDEO_BYTES = 5 * 1024**2
_LARGEST_TEXT_BYTES = 256 * 1024
_POINTS_OF_A_TRIAL = 60

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"length": length, "number": charts.number, "plain": plain}


@dataclass(frozen=True)
class Material:
    record: Record
    curve: list[Line]
    events: list[Event]
    card: str
    test_episode: str
    videos: dict[str, str]  # By caption, in base 64.
    no_video: str


def gather(bucket: Bucket, record: Record, curve: list[Line], most_videos: int) -> Material:
    def text(key: str) -> str:
        stored = bucket.get(key, _LARGEST_TEXT_BYTES)
        return stored.body.decode(errors="replace") if stored else ""

    prefix, videos = keys.RunKeys(record.name).videos, {}
    entries = [e for e in bucket.entries(prefix) if e.size_bytes <= _LARGEST_VIDEO_BYTES]
    for key in charts.spread([e.key for e in entries if e.key.endswith(".mp4")], most_videos):
        name = key.removeprefix(prefix).removesuffix(".mp4")
        caption = f"After {int(name):,} steps" if name.isdecimal() else "The exported policy"
        if stored := bucket.get(key):
            videos[caption] = base64.b64encode(stored.body).decode()
    names = keys.CARD, keys.TEST_EPISODE
    card, test_episode = (text(record.model.prefix + n) if record.model else "" for n in names)
    return Material(
        record,
        curve,
        record_store.events(bucket, record),
        card,
        test_episode,
        videos,
        text(prefix + keys.NO_VIDEO),
    )


def of_run(material: Material, local: bool) -> str:
    record, curve = material.record, material.curve
    until = record.state_since if record.ended else datetime.now(UTC)
    return render(
        "run.html",
        [record],
        local,
        **vars(material),
        returns=charts.returns(record, curve, material.events),
        evaluations=charts.evaluations(record, curve),
        episode=[] if record.spec.command else charts.of_episode(material.test_episode),
        losses=charts.of_group(curve, "losses") + charts.of_group(curve, "learner"),
        measures=[
            chart
            for group in ("policy_return", "info", "custom")
            for chart in charts.of_group(curve, group, prefix=f"{group}.")
        ],
        lanes=timeline.lanes(material.events, record.created_at, until),
        span_s=(until - record.created_at).total_seconds(),
        spent=timeline.spent(material.events, curve, until),
    )


def of_group(name: str, materials: list[Material], local: bool) -> str:
    records = [material.record for material in materials]
    chart = charts.over_seeds([material.curve for material in materials])
    return render("group.html", records, local, name=name, runs=materials, chart=chart)


def thinned(curve: list[Line]) -> list[Line]:
    """For a chart that has a thousand others."""
    return charts.spread(charts.scored_lines(curve), _POINTS_OF_A_TRIAL)


def of_search(record: Record, curves: dict[str, list[Line]], local: bool) -> str:
    assert record.spec.search
    rows, space = leaderboard.rows(record), record.spec.search.space
    measure = record.spec.checkpoint.best_by.removeprefix("-")
    return render(
        "search.html",
        [record],
        local,
        record=record,
        heading=leaderboard.heading(record),
        rows=rows,
        spending=leaderboard.spending(record),
        saving=leaderboard.saving(record),
        curves=trials.curves(rows, curves),
        parameters=[trials.against(key, space[key], rows, measure) for key in space],
    )


def render(template: str, statuses: list[Record], local: bool, **values: Any) -> str:
    """Adds what every page has: the bill and the settings."""
    left_out = {"name", "seed"} if len(statuses) > 1 else set()
    spec = statuses[0].chosen or statuses[0].spec.model_dump(mode="json", exclude_defaults=True)
    settings = {key: value for key, value in spec.items() if key not in left_out}
    if "environment" in settings:  # This is the file that people share.
        settings["environment"] = dict.fromkeys(settings["environment"], differences.HIDDEN)
    now = datetime.now(UTC)
    return _templates.get_template(template).render(
        now=now,
        local=local,
        bill=costs.bill(statuses, now),
        settings=json.dumps(settings, indent=1, ensure_ascii=False),
        **values,
    )


def framed(page: str) -> str:
    """For a notebook, whose own styles must stay as they are."""
    style = "width:100%;height:900px;border:0"
    return f'<iframe sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'
