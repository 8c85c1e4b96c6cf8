from math import inf, nan

import numpy as np
import pytest

from spotrl_trainer.engines.rllib.results import finite_losses
from spotrl_trainer.errors import UserError


def result(steps=1, **losses):
    values = {name: np.float32(value) for name, value in losses.items()}
    return {"learners": {"default_policy": values | {"num_module_steps_trained": steps}}}


@pytest.mark.parametrize("total", [inf, nan])
def test_an_infinite_kl_never_ends_a_run(total):
    assert finite_losses(result(mean_kl_loss=inf, total_loss=total, vf_loss=2)) == {"vf_loss": 2}


@pytest.mark.parametrize(
    ("losses", "cause"),
    [
        ({"vf_loss": inf}, "vf_loss is inf"),
        ({"mean_kl_loss": 1, "total_loss": nan}, "total_loss is nan"),
        ({"mean_kl_loss": nan}, "mean_kl_loss is nan"),
        ({"mean_kl_loss": inf, "policy_loss": nan}, "policy_loss is nan"),
    ],
)
def test_any_other_loss_that_is_not_finite_ends_it_at_once(losses, cause):
    with pytest.raises(UserError, match=cause):
        finite_losses(result(**losses))


def test_a_module_that_was_not_trained_has_no_losses():
    assert finite_losses(result(0, vf_loss=nan)) == {}


def test_each_policy_has_losses_of_its_own():
    one, two = (result(vf_loss=loss)["learners"]["default_policy"] for loss in (1, 2))
    both = {"learners": {"left": one, "right": two}}
    assert finite_losses(both) == {"left/vf_loss": 1, "right/vf_loss": 2}
