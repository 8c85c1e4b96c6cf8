"""The shorthands in `env_wrappers`, as the wrappers that anyone can apply for themselves."""

from collections.abc import Sequence
from typing import Any

from spotrl_contract.spec.schema.model import Spec

Wrappers = Sequence[dict[str, dict[str, Any]]]  # Each is one name, with its arguments.

_SHORTHANDS: dict[str, tuple[str, Wrappers]] = {  # A shorthand's arguments go to the first.
    "atari": (
        "gymnasium.wrappers:AtariPreprocessing",
        [{"gymnasium.wrappers:FrameStackObservation": {"stack_size": 4}}],
    ),
    "minigrid": ("minigrid.wrappers:ImgObsWrapper", []),
}


def spelt_out(spec: Spec) -> Spec:
    wrappers: list[Any] = []
    config = spec.env_config
    for name, arguments in (pair for wrapper in spec.env_wrappers for pair in wrapper.items()):
        first, rest = _SHORTHANDS.get(name, (name, []))
        wrappers += [{first: arguments}, *rest]
        # The wrapper skips frames itself, so as to take the brighter of the last two.
        skips = first.endswith(":AtariPreprocessing") and arguments.get("frame_skip") != 1
        if skips and "ALE/" in (spec.env or ""):
            config = {"frameskip": 1} | config
    return spec.model_copy(update={"env_wrappers": wrappers, "env_config": config})
