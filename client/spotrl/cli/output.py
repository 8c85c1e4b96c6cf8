"""The one way in which commands print text."""

import sys

from spotrl.text import plain


def say(text: str, error: bool = False) -> None:
    print(plain(text), file=sys.stderr if error else sys.stdout, flush=True)
