"""Which values stand for black and for white, in images that are not stored as bytes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clmodels.errors import InputError

#: Height, width, channels, of any type of number.
Values = NDArray[Any]

EXTREMES = np.dtype(
    [
        ("low", "f8"),
        ("high", "f8"),
        # The same without those two values, which may be stray pixels or stand for missing ones.
        ("inner_low", "f8"),
        ("inner_high", "f8"),
        # The mean of the image's negative parts.
        ("below", "f8"),
        ("whole", "?"),
        ("uint16", "?"),
    ]
)
Extremes = NDArray[np.void]

#: How far bicubic and Lanczos resizing leave a range, as a share of its width.
_OVERSHOOT = 0.4
_ROUNDING = 1e-3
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
    #: Whether none of the source's images were bytes.
    lacks_bytes: bool = False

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

    def holds(self, values: Values, extremes: np.void) -> bool:
        """Apart from overshoot, a few stray pixels, and one value that marks missing ones."""
        margin = _OVERSHOOT * (self.white - self.black)
        low, high = self.black - margin, self.white + margin
        if low <= extremes["inner_low"] < extremes["inner_high"] <= high:
            return True
        return bool(np.mean((values < low) | (values > high)) < 0.02)


UNIT, BYTES, SIXTEEN_BITS = ValueRange(0, 1), ValueRange(0, 255), ValueRange(0, 65535)


def require_finite(values: Values, name: str) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"{name} has pixels that are NaN or infinite. Replace them.")


def extremes_of(images: Values, name: str) -> Extremes:
    """Of each image in a batch."""
    if images.dtype.kind not in "biuf":
        raise InputError(f"{name} has pixels that are not numbers. Use integers or floats.")
    found, axes = np.zeros(len(images), EXTREMES), (1, 2, 3)
    found["low"], found["high"] = images.min(axes), images.max(axes)
    require_finite(np.array([found["low"], found["high"]]), name)
    found["whole"], found["uint16"] = images.dtype.kind != "f", images.dtype.type is np.uint16
    for image, own in zip(images, found, strict=True):
        low, high = image.dtype.type(own["low"]), image.dtype.type(own["high"])
        inner = image[(image > low) & (image < high)]
        own["inner_low"], own["inner_high"] = (
            (inner.min(), inner.max()) if inner.size else (low, high)
        )
        own["below"] = -image.clip(max=0).mean(dtype=float) if low < 0 else 0
    return found


def choose_range(
    name: str, by_split: Mapping[str, Extremes], given: ValueRange | None, has_bytes: bool
) -> tuple[ValueRange | None, list[str]]:
    """The one range of a source, and what to tell of it. `by_split` has no images of bytes."""
    by_split = {split: extremes for split, extremes in by_split.items() if len(extremes)}
    if not by_split:
        return given, []
    every = np.concatenate(list(by_split.values()))
    has_dark = bool(np.any((every["high"] > 0) & _looks_like_unit(every)))
    if given:
        return replace(given, has_dark=has_dark, lacks_bytes=not has_bytes), []
    _check_one_scale(name, by_split)
    _check_types_agree(name, every)
    black, white = map(float, _guess(every))
    found = ValueRange(black, white, has_dark=has_dark)
    stored = ValueRange(every["low"].min(), every["high"].max())
    slack = _ROUNDING * (white - black)
    clips = stored.black < black - slack or stored.white > white + slack
    dark = ", so images that end near 1 are black" * (has_dark and white >= 8)
    if not clips and not dark and found.ends in {(0, 1), (-1, 1), (0, 255), (0, 65535)}:
        return found, []
    return found, [
        f"{name} has pixels from {stored}. The range {found} is taken as black to white"
        f"{dark}{', and the rest is clipped' * bool(clips)}. To set it yourself, add "
        "`value_range: [BLACK, WHITE]` to the sequence file."
    ]


def _guess(images: Extremes) -> tuple[float, float]:
    """The usual range that holds the images, or else their own. A few odd images have no say."""
    odd = max(len(images) // 100, int(len(images) >= 20))
    low, inner_low = (float(np.sort(images[end])[odd]) for end in ("low", "inner_low"))
    high, inner_high = (float(np.sort(images[end])[-1 - odd]) for end in ("high", "inner_high"))
    usual = _usual(low, high, images)
    if 0 < 4 * (inner_high - inner_low) < high - low:
        inner = _usual(inner_low, inner_high, images)
        if not usual or (usual, inner) == (BYTES.ends, UNIT.ends):
            return inner or (inner_low, inner_high)
    if usual:
        return usual
    lowest, highest = float(images["low"].min()), float(images["high"].max())
    if highest - lowest < 2 * (high - low):
        low, high = lowest, highest
    return low, high if high > low else low + 1


def _usual(low: float, high: float, images: Extremes) -> tuple[float, float] | None:
    whole = images["whole"].all()
    if whole and low >= 0 and high <= _WHITES[-1]:
        return 0, next(white for white in (1, *_WHITES) if high <= 1.01 * white)
    for white, least_high in () if whole else ((1, 0), (255, 8)):
        # Resizing overshoots at both ends and in few pixels. Centred images are negative in many.
        overshoots = -_OVERSHOOT * high <= low < 0 and images["below"].mean() <= 0.03 * high
        most = white * (1 + _OVERSHOOT if overshoots else 1.05)
        if (overshoots or low >= -_ROUNDING) and least_high <= high <= most:
            return 0, white
    return (-1, 1) if low >= -1.05 and high <= 1.05 else None


def shown_by_each(found: ValueRange, files: Extremes) -> bool:
    """Whether each file has this range by itself, so that the fingerprint need not name it."""
    low, high, whole = files["low"], files["high"], files["whole"]
    signed, small = low < -_ROUNDING, high <= 1 + _ROUNDING
    shown = {
        UNIT.ends: ~signed & small,
        (-1, 1): signed & small & (low >= -1 - _ROUNDING),
        BYTES.ends: ~signed & ~small & (whole | (high >= 8)) & (high <= 255 + _ROUNDING),
        SIXTEEN_BITS.ends: ~signed & whole & (high > 255) & (high <= 65535),
    }.get(found.ends, False)
    shown = np.where(files["uint16"], found.ends == SIXTEEN_BITS.ends, shown)
    return bool(np.all(shown | ((low == 0) & (high == 0) & (found.black == 0))))


def _looks_like_unit(images: Extremes) -> NDArray[np.bool_]:
    within = (images["low"] >= -_OVERSHOOT) & (images["high"] <= 1 + _OVERSHOOT)
    return np.asarray(within & ~images["whole"])


def _check_one_scale(name: str, by_split: Mapping[str, Extremes]) -> None:
    """A split that was scaled or normalised in another way would be scored as noise."""

    def scales(images: Extremes) -> set[str]:
        """Those that more than a few of its images have."""
        small = images["high"] < 8
        centred = small & (images["below"] > 0.05 * np.abs(images["high"]))
        large = images["high"] > 1 + _OVERSHOOT  # a dim image is both small and large
        kinds = {"centred": centred, "large": large & ~centred, "unit": small & ~centred}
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


def _check_types_agree(name: str, images: Extremes) -> None:
    """One range would leave the images of one type black."""
    images = images[images["high"] != images["low"]]
    types = {
        "16-bit integers": images[images["uint16"]],
        "other integers": images[images["whole"] & ~images["uint16"]],
        "floats": images[~images["whole"]],
    }
    found = {kind: ValueRange(*_guess(own)) for kind, own in types.items() if len(own)}
    widths = [each.white - each.black for each in found.values()]
    if widths and max(widths) > 100 * min(widths):
        raise InputError(
            f"{name} has {', and '.join(f'{kind} from {own}' for kind, own in found.items())}. "
            "Give all images the same scale, or store them as bytes. If they have one scale "
            "already, add `value_range: [BLACK, WHITE]` to the sequence file."
        )


def ranges_for(
    values: Values, sources: Collection[ValueRange | None], name: str
) -> set[ValueRange]:
    """Those ranges of a model's sources that a new image may be in, or else a usual one.

    Only this image has a say, so that no answer depends on what else is asked.
    """
    known = [each for each in sources if each]
    if values.dtype == np.uint8:
        return _ranges_for_bytes(values, sources)
    (extremes,) = batch = extremes_of(values[None], name)
    unit = bool(_looks_like_unit(batch)[0]) or values.dtype == bool
    low, high = extremes["low"], extremes["high"]
    possible = [each for each in known if not (unit and each.white >= 8 and not each.has_dark)]
    # Integers may pass the white of their source, as a brighter day does.
    brighter = [each for each in possible if extremes["whole"] and 255 < each.white < high]
    fitting = [each for each in possible if each.given or each.holds(values, extremes)]
    if fitting or brighter:
        return set(fitting or brighter)
    if values.dtype == np.uint16:
        return {SIXTEEN_BITS}
    if unit and extremes["below"] <= 0.05 * high:
        return {UNIT}
    looks_like_bytes = (high >= 8 or extremes["whole"]) and low >= -_OVERSHOOT * high
    if (
        looks_like_bytes
        and BYTES.holds(values, extremes)
        and all(each.white <= 255 for each in known)
    ):
        return {BYTES}
    trained = "".join(f"values from {each} as in training, or " for each in known)
    raise InputError(
        f"{name} has values from {ValueRange(low, high)}. Give {trained}bytes, or floats from 0 "
        "to 1, without normalisation."
    )


def _ranges_for_bytes(values: Values, sources: Collection[ValueRange | None]) -> set[ValueRange]:
    """Under a `white_level` below 255, bytes may be on its scale or on their own."""
    scaled = {each for each in sources if each and each.of_bytes}
    fitting = {each for each in scaled if values.max() <= each.white}
    if None in sources:
        return {BYTES, *fitting}
    return fitting or {each for each in scaled if not each.lacks_bytes} or {BYTES}
