"""Sending a job to the head: the current code, the settings and the images."""

import shutil
import tempfile
from pathlib import Path, PurePosixPath

import clmodels
import sweep
from sweep.cluster.config import NodeType
from sweep.cluster.head import Head
from sweep.job import Job, Source
from sweep.store.records import SequenceRecord, digest

MOST_LINK_FOLDERS = 20  # rsync's limit


def ship(head: Head, root: PurePosixPath, job: Job, node_types: tuple[NodeType, ...]) -> str:
    """Send all that the head needs to drive `job`, and return the id of its folder there."""
    present = head.ask("prepare")
    sources = {item.name: _send_data(head, root, job, item, present) for item in job.sequences}
    remote = job.model_copy(
        update={
            "folder": Path(root / "runs" / job.store.name),
            "sources": sources,
            "address": "auto",
            "node_types": node_types,
        }
    )
    job_id = f"sweep-{job.launch.id}"
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "job.json").write_text(remote.model_dump_json(), encoding="utf-8")
        for package in (clmodels, sweep):
            shutil.copytree(
                package.__path__[0],
                Path(folder) / "code" / package.__name__,
                ignore=shutil.ignore_patterns("__pycache__", ".*"),
            )
        head.send(Path(folder), f"jobs/{job_id}")
    return job_id


def _send_data(
    head: Head, root: PurePosixPath, job: Job, sequence: SequenceRecord, present: list[str]
) -> Source:
    from clmodels.data import bundle_sequence

    source, name = job.sources[sequence.name], digest(sequence.id, job.unlabelled)
    # A file that came with another sequence is linked on the head, not sent again.
    others = [other for other in present if other != name][:MOST_LINK_FOLDERS]
    options = ["--delete", "--partial-dir=.partial", *(f"--link-dest=../{item}" for item in others)]
    with tempfile.TemporaryDirectory() as folder:
        seq, data = bundle_sequence(source.seq, source.data, Path(folder), job.unlabelled)
        head.send(Path(folder), f"data/{name}", options)
        is_file = (Path(folder) / seq).is_file()
    present.insert(0, name)
    there = root / "data" / name
    return Source(seq=str(there / seq if is_file else seq), data=str(there / data))
