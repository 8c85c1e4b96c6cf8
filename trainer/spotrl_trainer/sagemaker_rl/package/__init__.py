"""What a launcher script gets when it imports `sagemaker_rl`."""
