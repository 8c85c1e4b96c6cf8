"""Holds a model's episodes against each baseline's, as the card and its one sentence have it."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from spotrl_contract.spec.schema.model import RANDOM
from spotrl_contract.text import figure
from spotrl_trainer.envs.episodes import Episode
from spotrl_trainer.evaluate import intervals

Entry = dict[str, Any]  # The card's `baselines.NAME`.

_STUCK = "since one of the policy's episodes did not end"


def entry(ours: Sequence[Episode], theirs: Sequence[Episode], signs: dict[str, int]) -> Entry | str:
    """Over the episodes that both have played; or else why there is no verdict."""
    # A cut episode is a long one, and so may be a player's best or its worst. To leave it out, or
    # to count it as it stands, would bias the verdict.
    if any(episode.was_cut for episode in ours):
        return _STUCK
    if any(episode.was_cut for episode in theirs):
        return "which did not finish an episode in time"
    pairs = list(zip(ours, theirs, strict=False))
    found = _compared([(one.total, other.total) for one, other in pairs], "episode_return", 1)
    info = {}
    for key, sign in signs.items():
        values = [(one.info.get(key), other.info.get(key)) for one, other in pairs]
        if both := [(one, other) for one, other in values if one is not None and other is not None]:
            info[key] = _compared(both, "mean", sign)
    return found | {"episodes": len(pairs)} | ({"info": info} if info else {})


def match(games: Sequence[Episode]) -> Entry | str:
    """Of games against one opponent. A win is a higher return than any other seat's."""
    if not games or any(game.was_cut for game in games):
        return _STUCK
    found = _compared([(game.total, fmean(game.rivals)) for game in games], "episode_return", 1)
    seats = dict.fromkeys(game.seat for game in games)
    by_seat = {str(seat): _outcomes([g for g in games if g.seat == seat]) for seat in seats}
    return found | _outcomes(games) | {"seats": by_seat, "episodes": len(games)}


def _outcomes(games: Sequence[Episode]) -> Entry:
    leads = [game.total - max(game.rivals) for game in games]
    return {
        "wins": fmean(lead > 0 for lead in leads),
        "draws": fmean(lead == 0 for lead in leads),
        "losses": fmean(lead < 0 for lead in leads),
    }


def outcomes(found: Entry) -> str:
    return ", ".join(f"{name} {found[name]:.0%}" for name in ("wins", "draws", "losses"))


def _compared(pairs: list[tuple[float, float]], name: str, sign: int) -> Entry:
    ours, theirs = zip(*pairs, strict=True)
    difference = intervals.paired(ours, theirs)
    return {
        name: fmean(theirs),
        "difference": difference.mean,
        "interval": difference.interval and list(difference.interval),
        "verdict": difference.verdict(sign),
    }


def failed(name: str, error: Exception, notes: list[str]) -> str:
    notes.append(f"{label(name)} could not be played: {str(error) or type(error).__name__}")
    return "which failed"


def judged(entries: dict[str, Entry | str]) -> dict[str, Entry]:
    return {name: found for name, found in entries.items() if isinstance(found, dict)}


def label(name: str) -> str:
    return "random play" if name == RANDOM else name


def with_interval(found: Entry, sign: int = 1) -> str:
    if not found["interval"]:
        return "too few episodes to tell"
    low, high = sorted(sign * end for end in found["interval"])
    return f"95% interval {figure(low)} to {figure(high)}"


def sentence(episode_return: float, episodes: int, entries: dict[str, Entry | str]) -> str:
    def clause(name: str, found: Entry | str) -> str:
        if isinstance(found, str):
            return f"has no verdict against {label(name)}, {found}"
        difference, verdict = found["difference"], found["verdict"]
        if "wins" in found:
            claim = "not clearly better or worse" if verdict == "unclear" else verdict
            return f"is {claim} than {label(name)} ({outcomes(found)})"
        if verdict == "unclear":
            gap = f"difference {figure(difference)}, {with_interval(found)}"
            return f"is not clearly better or worse than {label(name)} ({gap})"
        interval = with_interval(found, 1 if difference > 0 else -1)
        return f"is {verdict} than {label(name)} by {figure(abs(difference))} ({interval})"

    clauses = [clause(name, found) for name, found in entries.items()]
    played = f"over {episodes} test episode{'s' if episodes != 1 else ''}"
    return f"The policy returns {figure(episode_return)} {played}, and {'; it '.join(clauses)}."
