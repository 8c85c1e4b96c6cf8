from math import inf, nan

import numpy as np
import pytest

from spotrl_trainer.losses import Losses
from spotrl_trainer.tasks import UserError


def result(steps=1, **losses):
    values = {name: np.float32(value) for name, value in losses.items()}
    return {"learners": {"default_policy": values | {"num_module_steps_trained": steps}}}


@pytest.mark.parametrize("total", [inf, nan])
def test_an_infinite_kl_never_ends_a_run(total):
    losses, sure = Losses(), result(mean_kl_loss=inf, total_loss=total, vf_loss=2)
    assert [losses.read(sure) for _ in range(100)] == [{"vf_loss": 2}] * 100


def test_only_ten_bad_updates_in_a_row_end_a_run():
    losses, bad, untrained = Losses(), result(vf_loss=inf), result(0, vf_loss=nan)
    for each in [*[bad] * 9, result(vf_loss=1), *[bad] * 9, untrained]:
        losses.read(each)
    with pytest.raises(UserError, match=r"vf_loss is inf, .* for 10 iterations"):
        losses.read(bad)
