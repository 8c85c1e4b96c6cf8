"""The local cloud: the real handlers and trainer, with stand-ins for AWS around them."""

REGION = "us-east-1"
ACCOUNT = "123456789012"
BUCKET = "spotrl"
