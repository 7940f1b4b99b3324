"""OpenCV's networks as peers. Needs opencv-contrib-python-headless 4.x."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from sr_plugins.runtime import threads


def create_doubling_function(data: Path, name: str) -> Callable[[np.ndarray], np.ndarray]:
    """FSRCNN or ESPCN at ×2. It takes colour as BGR."""
    cv2.setNumThreads(threads.get_thread_count())
    model = cv2.dnn_superres.DnnSuperResImpl_create()
    model.readModel(str(data / f"opencv-models/{name}_x2.pb"))
    model.setModel(name.lower(), 2)
    return model.upsample
