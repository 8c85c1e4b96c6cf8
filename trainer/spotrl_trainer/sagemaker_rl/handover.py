from typing import Any


class Handover(BaseException):
    """Ends the script at the point where it would train. Not an Exception, which it might catch."""

    def __init__(self, experiments: Any, methods: dict[str, str]) -> None:
        self.experiments, self.methods = experiments, methods
