"""Which values stand for black and for white, in images that are not stored as bytes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clmodels.errors import InputError

#: Height, width, channels, of any type of number.
Values = NDArray[Any]

#: Of one image. `below` is the mean of its negative parts.
EXTREMES = np.dtype([("low", "f8"), ("high", "f8"), ("below", "f8"), ("whole", "?")])
Extremes = NDArray[np.void]

#: How far bicubic and Lanczos resizing leave a range, as a share of its width.
_OVERSHOOT = 0.4
_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))


@dataclass(frozen=True)
class ValueRange:
    """Values outside it are clipped."""

    black: float
    white: float
    #: Whether the user gave it.
    given: bool = False
    #: Whether bytes are scaled too, as a `white_level` below 255 asks.
    of_bytes: bool = False
    #: Whether the source has images so dark that they look like floats from 0 to 1.
    has_dark: bool = False

    def __str__(self) -> str:
        return f"{self.black:.5g} to {self.white:.5g}"

    @property
    def ends(self) -> tuple[float, float]:
        return self.black, self.white

    def to_bytes(self, values: Values) -> NDArray[np.uint8]:
        if values.dtype == np.uint8 and not self.of_bytes:
            return values
        if self.ends == SIXTEEN_BITS.ends:
            deep = values if values.dtype == np.uint16 else values.clip(0, 65535).astype(np.uint16)
            return np.asarray(deep >> 8, np.uint8)  # as Pillow reads 16-bit colour
        scaled = (values.astype(np.float32) - self.black) * (255 / (self.white - self.black))
        result: NDArray[np.uint8] = scaled.round().clip(0, 255).astype(np.uint8)
        return result

    def holds(self, values: Values) -> bool:
        """Apart from overshoot and a few stray pixels."""
        margin = _OVERSHOOT * (self.white - self.black)
        return bool(np.mean((values < self.black - margin) | (values > self.white + margin)) < 0.02)


UNIT, BYTES, SIXTEEN_BITS = ValueRange(0, 1), ValueRange(0, 255), ValueRange(0, 65535)


def extremes_of(images: Values, name: str) -> Extremes:
    """Of each image in a batch."""
    if images.dtype.kind not in "biuf":
        raise InputError(f"{name} has pixels that are not numbers. Use integers or floats.")
    found, axes = np.zeros(len(images), EXTREMES), (1, 2, 3)
    found["low"], found["high"] = images.min(axes), images.max(axes)
    if not np.isfinite([found["low"], found["high"]]).all():
        raise InputError(f"{name} has pixels that are NaN or infinite. Replace them.")
    found["whole"] = images.dtype.kind != "f"
    for at in np.flatnonzero(found["low"] < 0):
        found["below"][at] = -images[at].clip(max=0).mean(dtype=float)
    return found


def choose_range(
    name: str, by_split: Mapping[str, Extremes], given: ValueRange | None
) -> tuple[ValueRange | None, list[str]]:
    """The one range of a source, and what to tell of it. `by_split` has no images of bytes."""
    by_split = {split: extremes for split, extremes in by_split.items() if len(extremes)}
    if not by_split:
        return given, []
    every = np.concatenate(list(by_split.values()))
    has_dark = bool(np.any((every["high"] > 0) & _looks_like_unit(every)))
    if given:
        return replace(given, of_bytes=False, has_dark=has_dark), []
    _check_one_scale(name, by_split)
    black, white = map(float, _guess(every))
    found = ValueRange(black, white, has_dark=has_dark)
    stored = ValueRange(every["low"].min(), every["high"].max())
    slack = 1e-3 * (white - black)  # for rounding
    clips = stored.black < black - slack or stored.white > white + slack
    if not clips and found.ends in {(0, 1), (-1, 1), (0, 255), (0, 65535)}:
        return found, []
    return found, [
        f"{name} has pixels from {stored}. The range {found} is taken as black to white"
        f"{', and the rest is clipped' * bool(clips)}. To set it yourself, add "
        "`value_range: [BLACK, WHITE]` to the sequence file."
    ]


def _guess(images: Extremes) -> tuple[float, float]:
    """The usual range that holds the images, or else their own. A few odd images have no say."""
    odd = max(len(images) // 100, int(len(images) >= 20))
    low, high = float(np.sort(images["low"])[odd]), float(np.sort(images["high"])[-1 - odd])
    whole = images["whole"].all()
    if whole and low >= 0 and high <= _WHITES[-1]:
        return 0, next(white for white in (1, *_WHITES) if high <= white)
    for white, least_high in () if whole else ((1, 0), (255, 8)):
        # Resizing overshoots at both ends and in few pixels. Centred images are negative in many.
        overshoots = -_OVERSHOOT * high <= low < 0 and images["below"].mean() <= 0.03 * high
        most = white * (1 + _OVERSHOOT if overshoots else 1.05)
        if (overshoots or low >= -1e-3) and least_high <= high <= most:
            return 0, white
    if low >= -1.05 and high <= 1.05:
        return -1, 1
    lowest, highest = float(images["low"].min()), float(images["high"].max())
    if highest - lowest < 2 * (high - low):
        low, high = lowest, highest
    return low, high if high > low else low + 1


def _looks_like_unit(images: Extremes) -> NDArray[np.bool_]:
    within = (images["low"] >= -_OVERSHOOT) & (images["high"] <= 1 + _OVERSHOOT)
    return np.asarray(within & ~images["whole"])


def _check_one_scale(name: str, by_split: Mapping[str, Extremes]) -> None:
    """A split that was scaled or normalised in another way would be scored as noise."""

    def scales(images: Extremes) -> set[str]:
        """Those that more than a few of its images have."""
        small = images["high"] < 8
        centred = images["below"] > 0.05 * np.abs(images["high"])
        kinds = {"large": ~small, "centred": small & centred, "unit": small & ~centred}
        lit = images["high"] != images["low"]
        return {kind for kind, chosen in kinds.items() if np.sum(chosen & lit) > 0.02 * lit.sum()}

    found = [kinds for kinds in map(scales, by_split.values()) if kinds]
    if found and not set.intersection(*found):
        each = (
            f"{ValueRange(images['low'].min(), images['high'].max())} in {split}"
            for split, images in by_split.items()
        )
        raise InputError(
            f"{name} has pixels from {', and from '.join(each)}. Give all splits the same scale, "
            "such as 0 to 1. If they have it already, add `value_range: [BLACK, WHITE]` to the "
            "sequence file."
        )


def ranges_for(values: Values, known: Iterable[ValueRange], name: str) -> set[ValueRange]:
    """Those of a model's `known` ranges that a new image may be in, or else a usual one.

    Only this image has a say, so that no answer depends on what else is asked.
    """
    if values.dtype == np.uint8:
        return {each for each in known if each.of_bytes} or {BYTES}
    extremes = extremes_of(values[None], name)
    unit = bool(_looks_like_unit(extremes)[0]) or values.dtype == bool
    known, low, high = list(known), extremes["low"][0], extremes["high"][0]
    possible = [each for each in known if not (unit and each.white >= 8 and not each.has_dark)]
    # Integers may pass the white of their source, as a brighter day does.
    brighter = [each for each in possible if extremes["whole"][0] and 255 < each.white < high]
    if fitting := [each for each in possible if each.given or each.holds(values)] or brighter:
        return set(fitting)
    if values.dtype == np.uint16:
        return {SIXTEEN_BITS}
    if unit and extremes["below"][0] <= 0.05 * high:
        return {UNIT}
    looks_like_bytes = (high >= 8 or extremes["whole"][0]) and low >= -_OVERSHOOT * high
    if looks_like_bytes and BYTES.holds(values) and all(each.white <= 255 for each in known):
        return {BYTES}
    trained = "".join(f"values from {each} as in training, or " for each in known)
    raise InputError(
        f"{name} has values from {ValueRange(low, high)}. Give {trained}bytes, or floats from 0 "
        "to 1, without normalisation."
    )
