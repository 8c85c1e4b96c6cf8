"""Images whose frames cross the network once, however many stacks each is in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Frames(np.ndarray[Any, Any]):
    """[..., height, width, channels]. A pickle holds each distinct channel once."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        images = np.asarray(self)
        if images.ndim < 3 or not images.size:
            return images.__reduce_ex__(protocol)
        channels = np.ascontiguousarray(np.moveaxis(images, -1, -3))
        flat = channels.reshape(-1, *channels.shape[-2:])
        seen: dict[bytes, int] = {}
        firsts = [seen.setdefault(channel.tobytes(), n) for n, channel in enumerate(flat)]
        kept, index = np.unique(firsts, return_inverse=True)
        return _restacked, (flat[kept], index.reshape(channels.shape[:-2]))


def _restacked(channels: NDArray[Any], index: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(np.moveaxis(channels[index], -3, -1))


def sent_once(obs: NDArray[Any]) -> NDArray[Any]:
    """Marks images, which are the only observations of bytes, as `Frames`."""
    return obs.view(Frames) if obs.dtype == np.uint8 else obs
