"""What the fork server imports once, for all the runners on a lone machine."""

from spotrl_trainer.importing import uncollected

with uncollected():
    import spotrl_trainer.engines.choice
    import spotrl_trainer.rollout.local_cluster  # noqa: F401
