"""Whether one group of seeds is really better than another."""

from statistics import fmean
from typing import Any

from spotrl.history.run_list import Summary, current_model
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol.record import Record
from spotrl_contract.text import figure

RETURN = "episode_return"
# With another value for one of these, a score may be of other episodes.
_TASK = ("env", "inputs", "export.env_config", "evaluation.env_config", "source")


def of(summaries: list[Summary], by: str, differing: list[str]) -> list[dict[str, Any]]:
    """The best on average, against each of the others. Each run counts with its model's score."""
    from spotrl_trainer.evaluate import intervals

    key, statuses = by.removeprefix("-"), [s for group in summaries for s in group.statuses]
    signs = {name: sign for s in statuses for name, sign in s.spec.info_signs.items()}
    if key not in (RETURN, *signs):
        known = ", ".join([RETURN, *signs])
        raise RefusedError(
            f"--by {by}: must be {RETURN} or a key of record.info; there are {known}"
        )
    sign = -1 if by != key else signs.get(key, 1)
    scores = {group.name: _scores(group.statuses, key) for group in summaries}
    ranked = sorted((n for n in scores if scores[n]), key=lambda n: -sign * fmean(scores[n]))
    caveat = next((f". They differ in {key} too" for key in differing if key.startswith(_TASK)), "")
    verdicts, pairs = [], len(ranked) * (len(ranked) - 1) // 2
    for best, other in ((ranked[0], name) for name in ranked[1:]):
        ours, theirs = scores[best], scores[other]
        found = intervals.unpaired(ours, theirs, pairs)
        facts = f"{key} {figure(fmean(ours))} against {figure(fmean(theirs))}"
        facts += f", on {len(ours)} and {len(theirs)} seeds"
        if found.interval:
            claim = "is better" if found.verdict(sign) == "better" else "is not clearly better"
            low, high = map(figure, found.interval)
            text = f"{best} {claim} than {other}: {facts} (95% interval of the gap {low} to {high})"
        else:
            remedy = f"run {intervals.LEAST_SEEDS} or more of each"
            text = f"{best} and {other} have too few seeds to tell: {facts}; {remedy}"
        gap = {"difference": found.mean, "interval": found.interval, "verdict": found.verdict(sign)}
        verdicts.append({"best": best, "other": other, **gap, "text": text + caveat})
    return verdicts


def _scores(statuses: list[Record], key: str) -> list[float]:
    models = filter(None, map(current_model, statuses))
    scores = (model.episode_return if key == RETURN else model.info.get(key) for model in models)
    return [score for score in scores if score is not None]
