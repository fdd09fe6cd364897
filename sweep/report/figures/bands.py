"""The band around a curve in a plane, where both coordinates are uncertain."""

from itertools import pairwise

import numpy as np

from sweep.results.surface import Array

_ANGLES = np.linspace(0, 2 * np.pi, 25)


def band_pieces(centres: Array, margins: Array) -> list[Array]:
    """Closed outlines, whose union is what each point's ellipse of intervals sweeps to the next."""
    circle = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])[:-1]
    pieces = []
    for (start, before), (end, after) in pairwise(zip(centres, margins, strict=True)):
        outwards = circle * (before + after)[::-1]
        faces_forward = (outwards @ (end - start) > 0)[:, None]
        outline = np.where(faces_forward, end + after * circle, start + before * circle)
        pieces.append(np.vstack([outline, outline[:1]]))
    return pieces
