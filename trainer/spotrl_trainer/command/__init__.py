"""A user's own `command`: it runs as it is, and is watched from outside."""

import sys

# tensorboardX would import it, for seconds and hundreds of megabytes. The command is unaffected.
if sys.argv[:1] == ["-m"]:
    sys.modules["torch"] = None  # type: ignore[assignment]
