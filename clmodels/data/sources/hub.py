"""Data sets on Hugging Face. They are downloaded into its cache, and read as any folder."""

from pathlib import Path

from clmodels.data.pixels import SUFFIXES
from clmodels.data.sequence_spec import HubAddress
from clmodels.errors import InputError

# Never a script or a pickle.
_ENDINGS = (".parquet", ".npz", ".csv", ".tsv", ".txt", *SUFFIXES, *map(str.upper, SUFFIXES))


def download(address: HubAddress) -> Path:
    """Where the folder or the file lies on this machine. Offline, an earlier download serves."""
    from huggingface_hub import snapshot_download

    repository, revision, inside = address
    # A table needs the images beside it.
    folder = inside.rpartition("/")[0] if inside.lower().endswith(_ENDINGS) else inside
    patterns = [f"{folder}/*{ending}".lstrip("/") for ending in _ENDINGS]
    if inside.lower().endswith((".parquet", ".npz")):
        patterns = [inside]
    try:
        snapshot = snapshot_download(
            repository, repo_type="dataset", revision=revision, allow_patterns=patterns
        )
    except Exception as error:  # its errors have no common base, and differ by version
        cause = " ".join(str(error).split())
        raise InputError(
            f"Can't download the data set {repository} from Hugging Face. Check its name and the "
            "network. A private or gated data set needs `hf auth login`. If you meant a folder, "
            f"there is none of that name beside the sequence file. The cause: {cause}"
        ) from None
    path = Path(snapshot, inside)
    if not path.is_file() and not any(file.is_file() for file in path.rglob("*")):
        raise InputError(
            f"{'/'.join(filter(None, [repository, inside]))} on Hugging Face has no Parquet files, "
            "tables or images. Archives and scripts are not used. If Hugging Face has converted "
            f"it, write `source: hf://datasets/{repository}@refs/convert/parquet/CONFIGURATION`."
        )
    return path
