from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from spotrl_trainer.session import tensorboard


def test_tensorboard_reads_one_curve_though_iterations_were_repeated(tmp_path):
    for epoch, first, last in [(1, 1, 7), (2, 5, 6), (2, 7, 9)]:
        lines = [
            {"iteration": n, "env_steps": 10 * n + epoch, "steps_by_node": {"a": 10}, "time": n}
            | {"episodes": n, "episode_return": epoch}
            for n in range(first, last + 1)
        ]
        (file := tensorboard.EventFile(tmp_path / "open")).extended(lines[:1])
        (tmp_path / tensorboard.file_name(epoch, first)).write_bytes(file.extended(lines))
    events = EventAccumulator(str(tmp_path)).Reload().Tensors("episode_return")
    assert [event.step for event in events] == [11, 21, 31, 41, 52, 62, 72, 82, 92]
