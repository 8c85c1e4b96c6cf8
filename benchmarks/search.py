"""`python -m benchmarks.search TABLE...` replays searches on ARLBench's learning curves.

docs/search.md gives the rules. The last line printed is JSON.
"""

import argparse
import csv
import gzip
import json
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from benchmarks import search_peers
from benchmarks.search_peers import BUDGET, Seen
from spotrl_contract.protocol.search import SearchState, smoothed
from spotrl_contract.search import ranking
from spotrl_contract.spec.schema.search import Search
from spotrl_contract.spec.search_plan import WHOLE
from spotrl_coordinator.decide.search.halving import Halving


@dataclass(frozen=True)
class Table:
    curves: NDArray[np.float64]  # By configuration, seed and tenth.
    places: NDArray[np.float64]  # By configuration and parameter: its rank, from 0 to 1.


def read(path: Path) -> Table:
    points = defaultdict[str, dict[str, dict[float, float]]](lambda: defaultdict(dict))
    settings = {}
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            run, performance = row["run_id"], float(row["performance"] or "nan")
            points[run][row["seed"]][float(row["budget"])] = performance
            settings[run] = [text for key, text in row.items() if key.startswith("hp_config.")]
    seeds = sorted({seed for by_seed in points.values() for seed in by_seed})
    steps = sorted(
        {n for by_seed in points.values() for by_steps in by_seed.values() for n in by_steps}
    )
    tenths = [steps[max(len(steps) * tenth // WHOLE - 1, 0)] for tenth in range(1, WHOLE + 1)]
    curves = np.array(
        [[[point[s].get(n, np.nan) for n in tenths] for s in seeds] for point in points.values()]
    )
    known = np.isfinite(curves)
    places = np.array([_ranks(column) for column in zip(*settings.values(), strict=True)]).T
    return Table(np.where(known, curves, curves[known].min()), places)


def _ranks(column: tuple[str, ...]) -> NDArray[np.float64]:
    """A parameter that a configuration does not use is in the middle."""
    try:
        values: list[float] | list[int] = [float(text or "nan") for text in column]
    except ValueError:
        values = [sorted(set(column)).index(text) for text in column]
    ranks = rankdata(values, nan_policy="omit") - 0.5
    return np.asarray(np.nan_to_num(ranks / max(np.isfinite(ranks).sum(), 1), nan=0.5))


def spotrl(seen: Seen) -> int:
    """The product's own decisions, in a space whose one key is the configuration."""
    space = {"env_config.row": {"choice": list(range(len(seen.curves)))}}
    search, search_state = Search.model_validate({"space": space, "budget": BUDGET}), SearchState()
    halving = Halving(search, search_state, int(seen.random.integers(2**31)), lambda text: None)
    while trials := halving.next_trials(search.parallel):
        for trial in trials:
            curve = seen.curve(int(trial.draws[0]), trial.fresh)
            score = smoothed(dict(enumerate(curve[: trial.goal], 1)))
            assert score is not None
            trial.scores[trial.goal] = score
            trial.order, trial.trained = trial.order + 1, trial.goal / WHOLE
    assert search_state.spent <= BUDGET + 1e-6
    return int(ranking.ranked(search_state)[0].trial.draws[0])


def regret(table: Table, method: Callable[[Seen], int], repeat: int) -> float:
    """Every method gets the same seeds in the same repeat."""
    random = np.random.default_rng(repeat)
    shown, hidden = np.array_split(random.permutation(table.curves.shape[1]), 2)
    own = np.array([random.permutation(shown) for _ in table.curves])
    curves = np.take_along_axis(table.curves, own[:, :, None], axis=1)
    chosen = method(Seen(curves, table.places, random))
    finals = table.curves[:, :, -1].mean(axis=1)
    judged = table.curves[chosen, hidden, -1].mean()
    return float((finals.max() - judged) / (finals.max() - np.median(finals)))


def replay(path: Path, repeats: int, optuna_repeats: int) -> dict[str, float]:
    table = read(path)
    methods = {
        "spotrl": (spotrl, repeats),
        "random": (search_peers.random_search, repeats),
        "asha": (search_peers.asha, repeats),
        "optuna": (search_peers.tpe, optuna_repeats),
    }
    return {
        name: fmean(regret(table, method, repeat) for repeat in range(count))
        for name, (method, count) in methods.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, metavar="TABLE")
    parser.add_argument("--repeats", type=int, default=300)
    parser.add_argument("--optuna-repeats", type=int, default=20)
    given = parser.parse_args()
    each_table = partial(replay, repeats=given.repeats, optuna_repeats=given.optuna_repeats)
    rows = []
    with ProcessPoolExecutor() as pool:
        for path, row in zip(given.tables, pool.map(each_table, given.tables), strict=True):
            print(path.name, *(f"{k} {v:.3f}" for k, v in row.items()), sep="  ", flush=True)
            rows.append(row)
    print(json.dumps({name: round(fmean(row[name] for row in rows), 4) for name in rows[0]}))


if __name__ == "__main__":
    main()
