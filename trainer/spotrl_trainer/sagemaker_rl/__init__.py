"""Runs launcher scripts written for AWS's `sagemaker_rl`. docs/migrating.md describes it.

The script is run only as far as its `train_main()`, which hands over the experiment. That becomes
an ordinary spec. Every process that needs the environment runs the script again, that far.
"""
