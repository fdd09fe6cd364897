"""Making an image square in the way that a pretrained model expects."""

from PIL import Image

from clmodels.protocol import Framing


def framed(image: Image.Image, size: int, framing: Framing) -> Image.Image:
    """At the model's own `size` it is the model's input. A smaller one has yet to be cropped."""
    shortest = framing.resize if size == framing.side else size
    width, height = (
        shortest if framing.squeezes else int(shortest * length / min(image.size))
        for length in image.size
    )
    left, top = (framing.margin(length, size) for length in (width, height))
    resample = Image.Resampling(framing.resample)
    if max(width, height) > 16 * size:  # a thin strip would take much memory for little
        across, down = image.width / width, image.height / height
        box = left * across, top * down, (left + size) * across, (top + size) * down
        return image.resize((size, size), resample, box)
    return image.resize((width, height), resample).crop((left, top, left + size, top + size))
