"""Videos and trajectories."""

import gzip
import json

import imageio_ffmpeg
import pytest

import spotrl

pytestmark = pytest.mark.slow


def play(folder, env, **record):
    from spotrl_trainer.evaluate import recording

    spec = {"algorithm": "PPO", "env": env, "stop": {"iterations": 1}, "record": record}
    return recording.write(spotrl.validate(spec), {}, folder)


def test_an_old_environment_gives_a_video_and_raw_trajectories(tmp_path):
    assert play(tmp_path, "old_envs:Corridor-v0", trajectories=3) == ""
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "video.mp4")[0] == 4
    text = gzip.decompress((tmp_path / "steps.jsonl.gz").read_bytes())
    steps = list(map(json.loads, text.splitlines()))
    assert [(step["episode"], step["ended"]) for step in steps[3::4]] == [
        (n, True) for n in range(3)
    ]
    assert steps[1]["observation"][0] == steps[0]["observation"][0] + 2 * steps[0]["action"] - 1
    assert len(steps) == 12


def test_an_environment_that_cannot_render_gives_a_note_and_a_bounded_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("spotrl_trainer.evaluate.recording._MOST_STEPS", 3)
    assert "there is no video" in play(tmp_path, "toys:Guess", trajectories=100)
    assert [path.name for path in tmp_path.glob("*.*")] == ["steps.jsonl.gz"]
    assert gzip.decompress((tmp_path / "steps.jsonl.gz").read_bytes()).count(b"\n") == 3
