"""Client, stack and image must be of one release. Only stored data outlives an upgrade."""

VERSION = "0.2.0"  # pyproject.toml, template.yaml and trainer/Dockerfile repeat it.
UNSTATED = "0.1.0"  # Of whatever carries no version.
IMAGE_LABEL = "spotrl.version"
