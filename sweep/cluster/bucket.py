"""The S3 bucket in which an AWS cluster's results outlive its head.

Its folder `<cluster_name>/` holds the same files as the head's `runs/`. Nothing here deletes one.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from sweep.cluster.config import NO_METADATA, ClusterConfig
from sweep.errors import SweepError
from sweep.store.files import write_atomically

THREADS = 8
PRIVATE = ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")


class NoBucket(SweepError):
    """It was never made, or has been deleted."""


class Bucket:
    """A file's name is its path within `runs/`."""

    def __init__(self, config: ClusterConfig, *, on_head: bool = False) -> None:
        provider = config.content["provider"]
        self._region, self._prefix = provider["region"], f"{config.name}/"
        self.address = "the bucket"
        with self._explaining("find"):
            self.session = _session(provider, on_head=on_head)
            self.account = str(provider.get("account") or self._identity()["Account"])
            self._s3 = self.session.client("s3", config=Config(connect_timeout=10))
        self.name = provider.get("bucket") or f"clsweep-{self.account}-{self._region}"
        self.address = f"s3://{self.name}/{self._prefix}"
        # Buckets' names are shared by all accounts, so a stranger could have taken this one.
        self._ours = {"Bucket": self.name, "ExpectedBucketOwner": self.account}

    def create(self) -> None:
        """One that exists stays as it is."""
        with self._explaining("create"):
            try:
                self._s3.head_bucket(**self._ours)
                return
            except ClientError as error:
                if error.response["Error"]["Code"] != "404":
                    raise
            place = {"CreateBucketConfiguration": {"LocationConstraint": self._region}}
            self._s3.create_bucket(Bucket=self.name, **{} if self._region == "us-east-1" else place)
            self._s3.put_public_access_block(
                **self._ours, PublicAccessBlockConfiguration=dict.fromkeys(PRIVATE, True)
            )

    def files(self) -> dict[str, str]:
        """Each file's MD5, by its name."""
        with self._explaining("read"):
            pages = self._s3.get_paginator("list_objects_v2").paginate(
                **self._ours, Prefix=self._prefix
            )
            return {
                name: item["ETag"].strip('"')
                for page in pages
                for item in page.get("Contents", ())
                if is_kept(name := item["Key"].removeprefix(self._prefix))
            }

    def upload(self, names: Iterable[str], folder: Path) -> None:
        def upload(name: str) -> None:
            with (folder / name).open("rb") as file:  # in one piece, so its ETag is its MD5
                self._s3.put_object(**self._ours, Key=self._prefix + name, Body=file)

        with self._explaining("write to"):
            _for_each(upload, names)

    def download(self, names: Iterable[str], folder: Path) -> None:
        def download(name: str) -> None:
            found = self._s3.get_object(**self._ours, Key=self._prefix + name)
            write_atomically(folder / name, found["Body"].read())

        with self._explaining("read"):
            _for_each(download, names)

    def _identity(self) -> Any:
        return self.session.client("sts").get_caller_identity()

    @contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            code = isinstance(error, ClientError) and error.response["Error"].get("Code")
            kind = NoBucket if code == "NoSuchBucket" else SweepError
            raise kind(f"Can't {verb} {self.address} ({str(error).rstrip('.')})") from None


def is_kept(name: str) -> bool:
    """Not a file that is being written, a checkpoint, or a path that leads out of its folder."""
    return all(part and not part.startswith(".") for part in name.split("/"))


def unequal(names: Iterable[str], folder: Path, saved: Mapping[str, str]) -> list[str]:
    """Those that the folder or the bucket lacks, or that differ. `saved` is `Bucket.files()`."""
    return [name for name in names if name not in saved or saved[name] != _md5(folder / name)]


def _md5(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _session(provider: Mapping[str, Any], *, on_head: bool) -> Any:
    core = botocore.session.Session()
    if not on_head and NO_METADATA not in os.environ:
        core.get_component("credential_provider").remove("iam-role")
    given = provider.get("aws_credentials") or {}
    return boto3.Session(botocore_session=core, region_name=provider["region"], **given)


def _for_each(step: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(step, names))  # the first error cancels the rest
