"""Downloads the official files of a built-in set that is missing, and unpacks them."""

import math
import os
import shutil
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from clmodels.data.sources import official
from clmodels.data.sources.official import Download
from clmodels.errors import InputError
from clmodels.files.atomic import drop_abandoned, written_whole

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

ATTEMPTS = 3
PAUSE_SECONDS = 1.0
CONNECT_SECONDS = 4.0
STALL_SECONDS = 20.0
REPORT_SECONDS = 5.0
CHUNK_BYTES = 2**16

_NOTHING_LEFT_TO_SEND = 416


def obtain(name: str, splits: tuple[str, ...], data: Path) -> None:
    """See to it that these splits of a set lie under `data` in torchvision's layout."""
    missing = _missing(name, splits, data)
    if not missing:
        return
    downloads = [
        item
        for item in official.published(name).downloads
        if item.is_archive or data / item.path.removesuffix(".gz") in missing
    ]
    try:
        with _alone_in((data / downloads[0].path).parent, name):
            for item in downloads:
                if missing := _missing(name, splits, data):  # another process may have been first
                    _get(name, item, missing, data)
    except (DownloadFailed, OSError) as error:
        cause = f"Can't write there: {error}." if isinstance(error, OSError) else str(error)
        raise InputError(_missing_message(name, data, downloads, cause)) from None


def _missing(name: str, splits: tuple[str, ...], data: Path) -> list[Path]:
    layout = official.LAYOUTS[name]
    wanted = [data / layout.folder / file for split in splits for file in layout.files[split]]
    return [path for path in wanted if not official.on_disk(path)]


def _get(name: str, item: official.Download, missing: list[Path], data: Path) -> None:
    target = data / item.path
    if item.is_archive and not target.is_file() and target.with_suffix("").is_file():
        target = target.with_suffix("")  # as some browsers leave it
    is_official = partial(official.has_official_content, name, item)
    if not target.is_file():
        drop_abandoned(target)
        fetch(addresses(name, item), is_official, target)
    elif not is_official(target):
        raise InputError(
            f"{target} is not the official file: it is incomplete, or has other content. "
            "Replace it, or delete it to download it again."
        )
    if item.is_archive:
        _unpack(target, missing, data)


def _missing_message(name: str, data: Path, items: list[official.Download], cause: str) -> str:
    layout = official.LAYOUTS[name]
    lines = [
        f"The data set {name} is missing. It is not in {data / name}/train.parquet and "
        f"test.parquet, and torchvision's files are not in {data / layout.folder}.",
        f"The download failed:\n  {cause}",
        "Set data= (or CLMODELS_DATA) to a folder that has the data set, or set CLMODELS_MIRROR "
        "to a server that has it. You can also download these files yourself:",
        *(
            f"  {item.urls[0]} (MD5 {item.md5}) to {data / item.path}"
            for item in items
            if item.is_archive or not (data / item.path).is_file()
        ),
        "seq=digits-2 needs no download.",
    ]
    return "\n".join(lines)


@contextmanager
def _alone_in(folder: Path, name: str) -> Iterator[None]:
    """Make `folder` and lock the set in it. New folders that stay empty are removed again."""
    from filelock import FileLock, Timeout

    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / f".{name}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print(f"Waiting for another process that is downloading {name}.", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
            for path in made:
                path.rmdir()
        lock.release()


def _unpack(archive: Path, wanted: list[Path], data: Path) -> None:
    """Not pooch's `Untar`, which leaves a cut file under its final name when it is interrupted."""
    print(f"Unpacking {archive}", file=sys.stderr)
    with tarfile.open(archive, "r|*") as members:
        for member in members:
            path = data / member.name
            # Only wanted members are written, so no name in an archive can lead elsewhere.
            if path in wanted and (content := members.extractfile(member)):
                path.parent.mkdir(exist_ok=True)
                drop_abandoned(path)
                with written_whole(path) as file:
                    shutil.copyfileobj(content, file)


def addresses(name: str, item: Download) -> list[str]:
    """In the order to try them. The user's own mirrors replace all others."""
    file = Path(item.path).name
    if own := os.environ.get("CLMODELS_MIRROR", "").replace(",", " ").split():
        paths = dict.fromkeys([item.path, file])
        return [f"{url.rstrip('/')}/{path}" for url in own for path in paths]
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    # Mirrors go first, because a makers' server that is only slow would never be given up.
    return [*(f"{folder.format(hub=hub)}/{file}" for folder in MIRRORS[name]), *item.urls]


class DownloadFailed(Exception):
    """`temporary` says that another attempt at the same address may work."""

    def __init__(self, cause: str, temporary: bool = False) -> None:
        super().__init__(cause)
        self.temporary = temporary


def fetch(urls: list[str], is_right: Callable[[Path], bool], target: Path) -> None:
    """`target` appears only when it is complete and right. One process at a time."""
    partial = target.with_name(f"{target.name}.partial")
    causes: dict[str, str] = {}
    remaining = list(dict.fromkeys(urls))
    try:
        for attempt in range(ATTEMPTS):
            time.sleep(PAUSE_SECONDS * attempt if remaining else 0)
            for url in list(remaining):
                try:
                    _fetch_while_it_advances(url, is_right, partial)
                except DownloadFailed as failure:
                    causes[url] = str(failure)
                    if not failure.temporary:
                        remaining.remove(url)
                    if remaining and attempt + 1 < ATTEMPTS:
                        then = "again" if remaining == [url] else "another address"
                        print(f"{url} {failure}. Trying {then}.", file=sys.stderr)
                else:
                    partial.replace(target)
                    return
    finally:
        if not _size(partial):
            partial.unlink(missing_ok=True)
    lines = [f"{url} {cause}." for url, cause in causes.items()]
    if kept := _size(partial):
        lines.append(f"{_amount(kept)} are saved. Run the same command again to continue.")
    raise DownloadFailed("\n  ".join(lines))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _amount(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def _fetch_while_it_advances(url: str, is_right: Callable[[Path], bool], partial: Path) -> None:
    while True:
        before = _size(partial)
        try:
            with partial.open("ab") as file:
                _append_rest(url, file)
            break
        except DownloadFailed as failure:
            if _size(partial) <= before:
                raise
            print(f"{url} {failure}. Continuing the download.", file=sys.stderr)
    if not is_right(partial):
        partial.unlink()
        raise DownloadFailed("sent a different file", temporary=True)


def _append_rest(url: str, file: BinaryIO) -> None:
    import pooch
    import requests
    from urllib3.exceptions import MaxRetryError

    saved = file.tell()
    progress = _Progress(url, saved)

    def restart_if_all_is_sent(response: requests.Response, **_: Any) -> None:
        if saved and response.status_code == 200:
            # A network's sign-in page must not replace what has been saved.
            if "text/html" in response.headers.get("Content-Type", ""):
                raise DownloadFailed("sent a web page instead of the file", temporary=True)
            file.seek(0)
            file.truncate()
            progress.saved = 0

    download = pooch.HTTPDownloader(
        progressbar=progress,
        chunk_size=CHUNK_BYTES,
        timeout=(CONNECT_SECONDS, STALL_SECONDS),
        headers={"Accept-Encoding": "identity"} | ({"Range": f"bytes={saved}-"} if saved else {}),
        hooks={"response": restart_if_all_is_sent},
    )
    try:
        download(url, file, None)
    except requests.HTTPError as error:
        status = error.response.status_code if error.response is not None else 0
        if status != _NOTHING_LEFT_TO_SEND:
            temporary = status >= 500 or status == 429
            raise DownloadFailed(f"answered with HTTP error {status}", temporary) from None
    except requests.RequestException as error:
        if isinstance(error, ValueError):
            raise DownloadFailed("is not an http or https address") from None
        # With no network, trying again would only keep the user from the message.
        if error.args and isinstance(error.args[0], MaxRetryError):
            insecure = isinstance(error, requests.exceptions.SSLError)
            cause = "failed the TLS (https) check" if insecure else "can't be reached"
            raise DownloadFailed(cause) from None
        cause = "stopped sending data" if "timed out" in str(error) else "closed the connection"
        raise DownloadFailed(cause, temporary=True) from None


class _Progress:
    """A progress bar as pooch wants one, in plain lines that suit a terminal and a log alike."""

    def __init__(self, url: str, saved: int) -> None:
        self.total = 0  # what this answer will bring, or 0 if the server does not say
        self.saved = saved
        self._url, self._received = url, 0
        self._start, self._next_report = time.monotonic(), -math.inf

    def update(self, size: int) -> None:
        self._received = min(self._received + size, self.total or sys.maxsize)
        if (now := time.monotonic()) >= self._next_report:
            # The first chunk says nothing about the speed.
            speed = self._speed(now - self._start) if self._received > size else ""
            self._next_report = now + REPORT_SECONDS
            print(f"Downloading {self._url}: {self._done()}{speed}", file=sys.stderr)

    def _done(self) -> str:
        done, whole = self.saved + self._received, self.saved + self.total
        if not self.total:
            return _amount(done)
        return f"{done / whole:.0%} of {_amount(whole)}"

    def _speed(self, seconds: float) -> str:
        rate = self._received / max(seconds, 1e-6)
        minutes = math.ceil((self.total - self._received) / rate / 60)
        return f", {rate / 1e6:.2f} MB/s" + (f", about {minutes} min left" if minutes > 0 else "")

    def reset(self) -> None:
        self._next_report = math.inf  # pooch is about to count the whole answer again

    def close(self) -> None:
        print(f"Received {self._url}", file=sys.stderr)
