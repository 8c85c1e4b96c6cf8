"""`python -m benchmarks.serving MODEL` times a small dense model, beside bare onnxruntime."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import spotrl
from spotrl.artifacts import loading
from spotrl_serving.handler import Published

_CALLS = 50_000


def main(folder: Path) -> None:
    policy, session = spotrl.load(folder), loading.model_of(folder, None).network().session
    request = policy.card["policies"][0]["sample_request"] | {"model": "live"}
    observation = np.array(request["instances"][0], np.float32)
    pointer = json.dumps({"run": "run", "prefix": "published/live/"}).encode()

    def read(key: str) -> bytes:
        time.sleep(0.02)  # As S3 takes.
        return pointer if key.endswith("current.json") else (folder / Path(key).name).read_bytes()

    published, text = Published(read), json.dumps(request)
    calls: dict[str, Callable[[], Any]] = {
        "onnxruntime": lambda: session.run(["action"], {"observation": observation[None]})[0][0],
        "act": lambda: policy.act(observation),
        "handler": lambda: json.dumps(published.answer(json.loads(text))),
    }
    times = {name: np.empty(_CALLS) for name in calls}
    for n in range(_CALLS):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            times[name][n] = time.perf_counter() - started
    for name, own in times.items():
        median_us, p99_us = (1e6 * np.percentile(own, [50, 99])).round(1).tolist()
        print(json.dumps({"call": name, "median_us": median_us, "p99_us": p99_us}))


if __name__ == "__main__":
    main(loading.folder_of(sys.argv[1]))
