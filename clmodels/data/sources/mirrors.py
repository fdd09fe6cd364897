"""The addresses from which an official file can be downloaded.

Every mirror holds the makers' own files, and the checksums prove that the images and their order
are the same. Hugging Face's Parquet versions are not used: some have another order, and the order
decides which images a seed draws.
"""

import os
from pathlib import Path

from clmodels.data.sources.official import Download

_HUB = "{hub}/datasets"

# The folders that hold each set's files.
MIRRORS = {
    "cifar10": (
        f"{_HUB}/MIT-OL-AI-D/cifar-10-python/resolve/main",
        f"{_HUB}/xingslong/cifar-10-batches-py/resolve/main",
    ),
    "cifar100": (f"{_HUB}/nakroy/cifar100-python/resolve/main",),
    "fashion_mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
    ),
    "kmnist": (f"{_HUB}/tanganke/kmnist/resolve/c069cb84fc8b936f73c01c933a54fc57345a9c87/raw",),
    "mnist": ("https://storage.googleapis.com/cvdf-datasets/mnist",),
    "stl10": (
        f"{_HUB}/xingslong/stl10_binary/resolve/main",
        f"{_HUB}/DATAML200/stl10/resolve/main",
    ),
    "svhn": (
        f"{_HUB}/darcook/DCPV-Artifacts/resolve/5a7debc5ed720cfc6bb0cfa01706a4de9bdad436/data/svhn",
    ),
}


def addresses(name: str, item: Download) -> list[str]:
    """In the order to try them. The user's own mirrors replace all others."""
    file = Path(item.path).name
    if own := os.environ.get("CLMODELS_MIRROR", "").replace(",", " ").split():
        paths = dict.fromkeys([item.path, file])
        return [f"{url.rstrip('/')}/{path}" for url in own for path in paths]
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    # Mirrors go first, because a makers' server that is only slow would never be given up.
    return [*(f"{folder.format(hub=hub)}/{file}" for folder in MIRRORS[name]), *item.urls]
