import io

from spotrl_trainer.machine import output_throttle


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
