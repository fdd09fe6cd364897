"""Fetches and unpacks official files. A file takes its name only once it is whole and checked."""

import os
import shutil
import sys
import tarfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clmodels.data.cache import drop_abandoned, written_whole
from clmodels.data.sources import official
from clmodels.errors import InputError

ATTEMPTS = 3
PAUSE_SECONDS = 1.0
CONNECT_SECONDS = 4.0
STALL_SECONDS = 20.0

_CHUNK = 2**16


class _Failed(Exception):
    """A download failed. `passing` says that another attempt may go better."""

    def __init__(self, cause: str, passing: bool = False) -> None:
        super().__init__(cause)
        self.passing = passing


def obtain(name: str, splits: tuple[str, ...], data: Path) -> None:
    """See to it that these splits of a set lie under `data` in torchvision's layout."""
    layout = official.LAYOUTS[name]
    wanted = [data / layout.folder / file for split in splits for file in layout.files[split]]
    missing = [path for path in wanted if not official.on_disk(path)]
    if not missing:
        return
    downloads = [
        item
        for item in official.published(name).downloads
        if _is_archive(item) or data / item.path.removesuffix(".gz") in missing
    ]
    try:
        for item in downloads:
            if (data / item.path).is_file():
                official.check_official(data / item.path, item.md5)
            else:
                _fetch(item, data / item.path)
            if _is_archive(item):
                _unpack(data / item.path, missing, data)
    except (_Failed, OSError) as error:
        cause = str(error) if isinstance(error, _Failed) else f"can't write there: {error}"
        raise InputError(_missing_message(name, data, downloads, cause)) from None


def _is_archive(item: official.Download) -> bool:
    return item.path.endswith(".tar.gz")


def _missing_message(name: str, data: Path, items: list[official.Download], cause: str) -> str:
    layout = official.LAYOUTS[name]
    lines = [
        f"The data set {name} is missing. Looked for {data / name}/train.parquet and test.parquet, "
        f"then for torchvision's files in {data / layout.folder}.",
        f"Fetching it failed: {cause}.",
        "Set data= (or CLMODELS_DATA) to a folder that has it, set CLMODELS_MIRROR to a server "
        "that does, or fetch these by hand:",
        *(
            f"  {item.urls[0]} (MD5 {item.md5}) to {data / item.path}"
            for item in items
            if _is_archive(item) or not (data / item.path).is_file()
        ),
        "seq=digits-2 needs no download.",
    ]
    return "\n".join(lines)


def _addresses(item: official.Download) -> list[str]:
    """The user's mirrors take the place of the official addresses."""
    mirrors = os.environ.get("CLMODELS_MIRROR", "").replace(",", " ").split()
    paths = dict.fromkeys([item.path, Path(item.path).name])
    return [f"{url.rstrip('/')}/{path}" for url in mirrors for path in paths] or list(item.urls)


def _fetch(item: official.Download, target: Path) -> None:
    causes: dict[str, str] = {}
    urls = _addresses(item)
    with _folder_unless_empty(target.parent):
        drop_abandoned(target)
        for attempt in range(ATTEMPTS):
            time.sleep(PAUSE_SECONDS * attempt if urls else 0)
            for url in list(urls):
                try:
                    return _fetch_once(url, item.md5, target)
                except _Failed as failure:
                    causes[url] = str(failure)
                    if not failure.passing:
                        urls.remove(url)
                    elif attempt + 1 < ATTEMPTS:
                        print(f"{url} {failure}. Trying again.", file=sys.stderr)
        raise _Failed("; ".join(f"{url} {cause}" for url, cause in causes.items()))


def _fetch_once(url: str, md5: str, target: Path) -> None:
    import pooch
    import requests
    from urllib3.exceptions import MaxRetryError

    progress = _Progress(url)
    download = pooch.HTTPDownloader(
        progressbar=progress,
        chunk_size=_CHUNK,
        timeout=(CONNECT_SECONDS, STALL_SECONDS),
        headers={"Accept-Encoding": "identity"},
    )
    try:
        with written_whole(target) as file:
            download(url, file, None)
            file.flush()
            if (found := official.md5_of(Path(file.name))) != md5:
                raise _Failed(f"sent another file (MD5 {found})", passing=True)
    except requests.HTTPError as error:
        status = error.response.status_code if error.response is not None else 0
        raise _Failed(f"answered {status}", passing=status >= 500 or status == 429) from None
    except requests.RequestException as error:
        if isinstance(error, ValueError):
            raise _Failed("is no http or https address") from None
        # With no network, trying again would only keep the user from the message.
        if error.args and isinstance(error.args[0], MaxRetryError):
            insecure = isinstance(error, requests.exceptions.SSLError)
            raise _Failed("failed its TLS check" if insecure else "can't be reached") from None
        stalled = "timed out" in str(error)
        raise _Failed("stalled" if stalled else "broke off", passing=True) from None


@contextmanager
def _folder_unless_empty(folder: Path) -> Iterator[None]:
    """Make `folder`, and take back what was made if nothing came of it."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for path in made:
                path.rmdir()


def _unpack(archive: Path, wanted: list[Path], data: Path) -> None:
    """Only the wanted members are written, so no name in an archive can lead elsewhere."""
    print(f"Unpacking {archive}", file=sys.stderr)
    with tarfile.open(archive, "r|gz") as members:
        for member in members:
            path = data / member.name
            if path in wanted and (content := members.extractfile(member)):
                path.parent.mkdir(exist_ok=True)
                with written_whole(path) as file:
                    shutil.copyfileobj(content, file)


class _Progress:
    """A progress bar as pooch wants one, in plain lines that suit a terminal and a log alike."""

    def __init__(self, url: str) -> None:
        self.total = 0
        self._url, self._received = url, 0
        self._next_report = 0.0

    def update(self, size: int) -> None:
        self._received += size
        if time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + 5
            done = f"{self._received / 1e6:,.1f} MB"
            if self.total:
                done = f"{min(self._received / self.total, 1):.0%} of {self.total / 1e6:,.1f} MB"
            print(f"Downloading {self._url}: {done}", file=sys.stderr)

    def reset(self) -> None:
        self._received = 0

    def close(self) -> None:
        pass
