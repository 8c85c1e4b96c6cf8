"""What the name of an instance type says about its machine."""

import re


def has_gpu(instance_type: str) -> bool:
    return instance_type.startswith(("ml.g", "ml.p"))


def has_local_disk(instance_type: str) -> bool:
    """Such a disk has a fixed size, and is encrypted with a key of its own."""
    return bool(re.match(r"ml\.(g|trn|p[4-9]|\w+\d\w*d)", instance_type))
