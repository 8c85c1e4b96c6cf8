"""A model is written and checked with nothing of the environment but what training kept."""

import json

import pytest
from support.small_specs import spec_for

from spotrl_contract.protocol.node_files import CheckpointFacts, Progress
from spotrl_trainer.engines import choice, task
from spotrl_trainer.envs import env_snapshot, making
from spotrl_trainer.export.model import write_model

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("env", "options"),
    [("toys:Forbidding", {"how": "info"}), ("pettingzoo.classic.rps_v2:parallel_env", {})],
)
def test_masks_and_several_agents(env, options, tmp_path):
    spec = spec_for("PPO", env=env, **options)
    spec = spec.model_copy(update={"primary": spec.primary.model_copy(update={"runners": 0})})
    real, described = task.snapshot_for(spec), choice.describe(spec)
    played = described.make_env(spec.env_config)
    seen = played.reset()[0]
    played.step(dict.fromkeys(seen, 0) if None not in real.spaces else seen["action_mask"].argmax())
    making.stand_in_with(real.with_more(kept := env_snapshot.take_kept()))
    try:
        facts = CheckpointFacts(progress=Progress(episode_return=7), score=None)
        absent = spec.model_copy(update={"env": "nowhere:Env"})
        assert task.Task.spaces(choice.describe(absent).by_agent.values()) == task.Task.spaces(
            described.by_agent.values()
        )
        assert write_model(absent, {}, tmp_path, {}, trained=facts).episode_return == 7
    finally:
        making.stand_in_with(None)
    card = json.loads((tmp_path / "card.json").read_text())
    assert (len(kept), card["return_from"]) == (1, "the last training episodes, with exploration")
    assert card["policies"][0]["mask_is_added"] == (None in real.spaces)
