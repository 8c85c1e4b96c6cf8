"""Writes an environment's frames to an MP4 file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_FRAMES_PER_S = 30


class VideoRecorder:
    def __init__(self, render: Callable[[], Any], path: Path) -> None:
        self._render = render
        self._path = path
        self._writer: Any = None
        self.note = ""  # Why there is no video.

    def capture_frame(self) -> None:
        """An environment that cannot render must not end the play."""
        try:
            if not self.note:
                self._write(self._render())
        except Exception as error:
            cause = str(error) or "it has no render method"
            self.note = f"there is no video of this environment: {cause}"

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _write(self, frame: Any) -> None:
        import imageio_ffmpeg  # A model can be played without it.

        if np.ndim(frame) != 3 or np.shape(frame)[2] < 3:
            raise ValueError("its render method gives no RGB array")
        if self._writer is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            size = np.shape(frame)[1::-1]
            self._writer = imageio_ffmpeg.write_frames(
                self._path,
                size,
                fps=_FRAMES_PER_S,
                macro_block_size=2,
                ffmpeg_log_level="error",
                codec="libx264",
                output_params=["-preset", "superfast"],  # It shares the learner's cores.
            )
            self._writer.send(None)
        self._writer.send(np.ascontiguousarray(np.asarray(frame)[:, :, :3], np.uint8))
