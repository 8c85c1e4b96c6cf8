"""What the tests share: stand-ins, toy environments, and words for scripting."""

from pathlib import Path

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parent.parent
