"""The two ways of learning, and what they share: the task, and the portable form of weights."""
