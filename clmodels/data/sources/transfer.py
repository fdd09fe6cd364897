"""Downloads one file, and continues where an earlier attempt stopped."""

import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

ATTEMPTS = 3
PAUSE_SECONDS = 1.0
CONNECT_SECONDS = 4.0
STALL_SECONDS = 20.0
REPORT_SECONDS = 5.0
CHUNK_BYTES = 2**16

_NOTHING_LEFT_TO_SEND = 416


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
