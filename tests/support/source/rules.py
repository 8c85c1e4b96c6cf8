"""Rules for `benchmarks.planted:Aim`, whose first observation is the best action."""

import numpy as np


def perfect(observation):
    return [observation[0]]


def timid(observation):
    observation /= 2
    return float(observation[0])


def choice(observation):
    return int((observation[0] + 1) * 2.5)


class Late:
    """It names the target of the step before."""

    def __init__(self):
        self.last = 0.0

    def act(self, observation):
        action, self.last = self.last, observation[0]
        return np.float64([action])


def raises(observation):
    return observation[7]


def outside(observation):
    return [3]


def silent(observation):
    return None


not_callable = 3


def zero(_):
    return 0


def drawing(_):
    return np.random.randint(2)
