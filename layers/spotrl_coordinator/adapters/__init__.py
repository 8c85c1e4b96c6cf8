"""SageMaker and ECR, in the coordinator's own terms."""
