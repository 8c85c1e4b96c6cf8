import io
import sys

from spotrl_trainer.node import output_throttle


def test_a_print_at_every_step_is_thinned_and_counted(monkeypatch):
    clock, log = [0], io.StringIO()
    monkeypatch.setattr(output_throttle.time, "monotonic", lambda: clock[0])
    stream = output_throttle.Throttled(log)
    for step in range(1001):
        clock[0] = step // 1000
        print("step", step, file=stream)
    assert log.getvalue().splitlines()[199:] == [
        "step 199",
        "[800 printed lines left out]",
        "step 1000",
    ]


def test_a_progress_bar_on_stderr_is_thinned_too(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    monkeypatch.setattr(output_throttle.time, "monotonic", lambda: 0)
    output_throttle.throttle()
    for _ in range(10_000):
        print("\r", "#" * 98, end="", file=sys.stderr)
    assert len(log.getvalue()) == 200 * 500
