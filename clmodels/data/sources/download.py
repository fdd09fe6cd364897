"""Gets the official files of a built-in set that is missing, and unpacks them."""

import shutil
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from clmodels.data.sources import official
from clmodels.data.sources.mirrors import addresses
from clmodels.data.sources.transfer import DownloadFailed, fetch
from clmodels.errors import InputError
from clmodels.files.atomic import drop_abandoned, written_whole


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
