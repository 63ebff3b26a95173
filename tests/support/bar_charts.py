"""Reads a chart back from its pixels."""

from itertools import groupby

import numpy as np
from PIL import Image

BAR_COLOUR = (31, 119, 180)


def bar_heights(picture):
    """In pixels, from left to right, and negative for a bar that hangs below the foot of the first."""
    is_bar = (np.asarray(Image.open(picture).convert("RGB")) == BAR_COLOUR).all(axis=2)
    runs = [list(columns) for filled, columns in groupby(is_bar.T, key=np.any) if filled]
    bars = [np.flatnonzero(run[len(run) // 2]) for run in runs]
    return [len(bar) if bar.mean() < bars[0].max() else -len(bar) for bar in bars]
