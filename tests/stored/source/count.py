import json
import os
import sys
from pathlib import Path

saved = Path(os.environ["SPOTRL_CHECKPOINT_DIR"], "count")
start = int(saved.read_text()) if saved.exists() else 0
for count in range(start + 1, int(sys.argv[-1]) + 1):
    saved.write_text(str(count))
    with Path(os.environ["SPOTRL_METRICS_FILE"]).open("a") as file:
        print(json.dumps({"env_steps": 100 * count, "episode_return": count}), file=file)
print(f"counted on from {start}")
