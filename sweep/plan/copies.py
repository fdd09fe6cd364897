"""The copies of the user's code and sequence files that a sweep keeps in its folder `inputs/`."""

from collections.abc import Mapping
from pathlib import Path

from clmodels.data.sequencefile import read_spec
from clmodels.files.textfile import read_text
from clmodels.files.yamlfile import MOST_BYTES
from sweep.plan.job import Job
from sweep.store.files import write_atomically
from sweep.store.records import CodeCopy, digest
from sweep.worker.own_code import OwnCode, with_room

INPUTS = Path("inputs")


def copy_of(code: OwnCode) -> CodeCopy:
    """Each version has a folder of its own, so none is ever overwritten."""
    hashes = code.hashes
    root = with_room(INPUTS / digest(code.files, hashes), code.beside)
    sources = tuple(code.files)
    return CodeCopy(root=root.as_posix(), script=code.script, sources=sources, beside=hashes)


def sequence_copies(sequences: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """For each of them that has a file, by name: its copy's path and its text."""
    copies = {}
    for name, seq in sequences.items():
        if path := read_spec(seq).path:
            text = read_text(path, MOST_BYTES)
            copies[name] = (INPUTS / digest(text) / path.name).as_posix(), text
    return copies


def keep_copies(job: Job) -> None:
    files = {Path(name): text.encode() for name, text in job.sequence_texts.items()}
    for reference, code in job.code.references.items():
        own = {name: text.encode() for name, text in code.files.items()} | code.beside
        files |= {Path(job.launch.code[reference].root, name): own[name] for name in own}
    for name, content in files.items():
        path = job.folder / name
        if not (path.is_file() and path.read_bytes() == content):
            write_atomically(path, content)
