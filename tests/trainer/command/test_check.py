import pytest
from support.commands import Scripts

import spotrl

CODE = """
start = int(held().get("step", 0)) * %d
if epoch == 1:
    (saves / "settings").write_text("no save")
    time.sleep(1.5)  # Longer than the quiet period.
for step in range(start + 1, start + 4):
    report(env_steps=100 * step)
time.sleep(1.5)
(saves / "step").write_text(str(step))
time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loads", "verdict"),
    [(1, "it went on from there: its first step was 400"), (0, "it began from zero")],
)
def test_a_check_says_whether_a_command_went_on(tmp_path, loads, verdict):
    found = spotrl.check(Scripts(None, tmp_path).spec(CODE % loads))
    assert (found.saved, found.saved_steps, found.went_on) == (True, 300, bool(loads))
    assert verdict in list(found.lines)[-1]
