"""Spot traces, and the published policies for one machine with a deadline.

Greedy and Uniform Progress are from "Can't Be Late: Optimizing Spot Instance Savings under
Deadlines" (NSDI 2024). Costs are in hours on demand.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

WORK_S, DEADLINE_S, CHANGE_S = 48 * 3600, 60 * 3600, 12 * 60
SPOT_PRICE = 1 / 3
_WINDOWS_EVERY_S = 24 * 3600


@dataclass(frozen=True)
class Window:
    tick_s: float
    spot: list[bool]  # Whether there is a spot machine, at each tick up to the deadline.

    def ticks(self, seconds: float) -> int:
        return math.ceil(seconds / self.tick_s)

    @property
    def change_s(self) -> float:
        return self.ticks(CHANGE_S) * self.tick_s


def windows(path: Path) -> list[Window]:
    trace = json.loads(path.read_bytes())
    tick_s, spot = trace["metadata"]["gap_seconds"], [count > 0 for count in trace["data"]]
    size, stride = int(DEADLINE_S / tick_s), int(_WINDOWS_EVERY_S / tick_s)
    return [Window(tick_s, spot[at : at + size]) for at in range(0, len(spot) - size + 1, stride)]


def greedy(window: Window) -> float:
    return _play(window, uniform=False)


def uniform_progress(window: Window) -> float:
    return _play(window, uniform=True)


def _play(window: Window, uniform: bool) -> float:
    work, change, size = window.ticks(WORK_S), window.ticks(CHANGE_S), len(window.spot)
    done, starting, cost, price, committed = 0, 0, 0.0, 0.0, False
    for now, has_spot in enumerate(window.spot):
        before = price
        if before == SPOT_PRICE and has_spot:
            pass
        elif committed := committed or size - now <= work - done + 2 * change:
            price = 1
        elif before == 1:
            ahead = done >= (now + 2 * change) * work / size
            price = SPOT_PRICE if ahead and has_spot else 1
        elif has_spot:
            price = SPOT_PRICE
        else:
            price = 1 if uniform and done < now * work / size else 0
        if price:
            starting = change if price != before else starting
            cost, done, starting = cost + price, done + (not starting), max(starting - 1, 0)
        if done == work:
            return cost * window.tick_s / 3600
    raise AssertionError("the policy missed its deadline")


def optimum(window: Window) -> float:
    """The least that a policy can pay if it knows the whole trace, and never overlaps machines."""
    work, change = window.ticks(WORK_S), window.ticks(CHANGE_S)
    never = np.full(work + 1, np.inf)  # Like the rest: the cost of having done so many ticks.
    cheapest = [np.concatenate([[0], never[1:]])]  # At each tick, with or without a machine.
    ready = {SPOT_PRICE: never, 1.0: never}
    for now in range(1, len(window.spot) + 1):
        for price, before in ready.items():
            there = [price == 1 or up for up in window.spot[max(now - change, 0) : now]]
            worked = np.concatenate([[np.inf], before[:-1] + price]) if there[-1] else never
            started = cheapest[now - change] + change * price if sum(there) == change else never
            ready[price] = np.minimum(worked, started)
        cheapest.append(np.minimum.reduce([cheapest[-1], *ready.values()]))
    return float(cheapest[-1][work] * window.tick_s / 3600)
