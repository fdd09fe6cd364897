"""Data sets on Hugging Face. They are downloaded into its cache, and read as any folder."""

import glob
import re
from pathlib import Path, PurePosixPath

from clmodels.data.pixels import SUFFIXES
from clmodels.data.sequence_spec import HubAddress
from clmodels.data.sources.metadata import HUB_NAMES, is_metadata
from clmodels.errors import InputError

# Never a script or a pickle.
_ENDINGS = (".parquet", ".npz", ".csv", ".tsv", ".txt", ".jsonl", ".ndjson", *SUFFIXES)
# Other JSON files may be one for each image.
_LABEL_FILES = ("labels.json", "metadata.json")


def download(address: HubAddress) -> Path:
    """Where the folder or the file lies on this machine. Offline, a whole download serves."""
    from huggingface_hub import errors, get_cached_repo_tree, snapshot_download

    repository, revision, inside = address
    try:
        snapshot = snapshot_download(
            repository, repo_type="dataset", revision=revision, allow_patterns=_patterns(inside)
        )
        # Offline, a download is checked against this list. With no list, any part of one passes.
        get_cached_repo_tree(repository, repo_type="dataset", revision=Path(snapshot).name)
    except (errors.IncompleteSnapshotError, errors.CachedRepoTreeNotFoundError) as error:
        known = isinstance(error, errors.IncompleteSnapshotError)
        state = "is incomplete" if known else "has no list of its files, and may be incomplete"
        raise InputError(
            f"Hugging Face can't be reached, and the earlier download of {repository} {state}. "
            "Run the command once with a network, and without HF_HUB_OFFLINE. Only the missing "
            "files are then downloaded."
        ) from None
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


def _patterns(inside: str) -> list[str]:
    """The files that reading this folder or file may need."""
    path = PurePosixPath(glob.escape(inside))
    if inside.lower().endswith((".parquet", ".npz")) and not is_metadata(Path(inside)):
        return [str(path)]
    # A table needs the images beside it, and a folder's labels may be in the folder above.
    if inside.lower().endswith((*_ENDINGS, ".json")):
        folder, named = path.parent, [path]
    else:
        folder = path
        named = [path.parent / name for name in HUB_NAMES]
    endings = (folder / f"*{_in_any_case(ending)}" for ending in (*_ENDINGS, *_LABEL_FILES))
    return [str(pattern) for pattern in (*named, *endings)]


def _in_any_case(text: str) -> str:
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", text)
