"""Exports a checkpoint on a user's own machine, for `spotrl evaluate` to play."""

import sys
from pathlib import Path

from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.schema.sections import Export
from spotrl_trainer.export.model import write_model
from spotrl_trainer.session.checkpoints import files

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    spec = Spec.model_validate_json((folder / "spec.json").read_bytes())
    brief = Export(episodes=1, env_config=spec.export.env_config)
    spec = spec.model_copy(update={"export": brief})
    write_model(spec, files.read_policy(folder / "checkpoint"), folder / "model", {})
