"""Finding the files that a user's own method or network needs: its sources, and what it reads."""

import hashlib
import os
import tokenize
from collections.abc import Iterator, Mapping
from contextlib import suppress
from modulefinder import Module, ModuleFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import clmodels
from clmodels.errors import InputError
from clmodels.files.file_reads import NATIVE_ENDINGS, is_library, read_by
from clmodels.methods import make_method
from clmodels.own_code import OUR_PACKAGES, find_in, own_folder
from clmodels.protocol import Protocol, get_protocol

#: For one method or network. Every worker holds a copy in memory and on its disk.
MOST_BYTES = 200 * 10**6
#: The list in which a user's file names what it reads only later, during training.
DECLARATION = "NEEDED_FILES"
_WEIGHTS_ENDINGS = (*NATIVE_ENDINGS, ".bin", ".ckpt", ".tar", ".npy", ".npz", ".pkl")


def source_files(root: Path, start: str, *, is_script: bool) -> dict[str, str]:
    """The text of a file or module and of all that it imports from `root`, by relative path."""
    finder = _Finder(root)
    if is_script:
        finder.run_script(str(root / start))
    else:
        finder.import_hook(start)
    paths = [Path(file) for module in finder.modules.values() if (file := vars(module)["__file__"])]
    return {_name(path, root): read_source(path) for path in paths if path.suffix == ".py"}


def read_source(path: Path) -> str:
    with tokenize.open(path) as file:  # line endings and a byte-order mark are no edit
        return file.read()


def data_files(
    reference: str,
    module: ModuleType,
    root: Path,
    sources: Mapping[str, str],
    protocol: Protocol | None,
) -> tuple[dict[str, bytes], dict[str, str], dict[str, str]]:
    """What `OwnCode` calls `beside`, `working` and `staying`."""
    with read_by(root) as read:
        _set_up(reference, protocol)
    read.update(*(own_folder(root).reads.get(root / name, ()) for name in sources))
    text = "\n".join(sources.values())
    paths = [path for path in read if _travels(path, root, text)]
    paths += _declared(reference, module)
    names = {path: _name(path, root) for path in sorted(paths)}
    found = {name: path for path, name in names.items() if name not in sources}
    _check_size(reference, found)
    try:
        beside = {name: path.read_bytes() for name, path in found.items()}
    except OSError as error:
        raise InputError(f"{reference} needs {error.filename}: {error.strerror}.") from error
    relative = [path for path in names if not path.is_absolute() and names[path] in beside]
    working = {_name(path, Path.cwd()): names[path] for path in relative}
    staying = (path.absolute() for path in sorted(read) if path not in names)
    return beside, working, {str(path): _hash(path) for path in staying if _is_input(path, text)}


class _Finder(ModuleFinder):
    """Python's own fails on a folder without `__init__.py`."""

    def __init__(self, root: Path) -> None:
        super().__init__(path=[str(root)], excludes=list(OUR_PACKAGES))
        self._root = root

    def find_module(self, name: str, path: Any, parent: Module | None = None) -> Any:
        spec = find_in((path or self.path)[0], name)
        if spec is None or spec.origin:
            return super().find_module(name, path, parent)
        if parent is None and not own_folder(self._root).find(name):
            raise ImportError(name)  # an installed package has the name
        return None, str(Path((path or self.path)[0], name)), None

    def load_module(self, fqname: str, fp: Any, pathname: str, file_info: Any) -> Module:
        if file_info:
            return super().load_module(fqname, fp, pathname, file_info)
        package = self.add_module(fqname)
        vars(package)["__path__"] = [pathname]
        return package


def _set_up(reference: str, protocol: Protocol | None) -> None:
    """Do what a run does before its first task."""
    if protocol:
        clmodels.Network(protocol, seed=0)
        return
    # A method's identity must not depend on the sweep, and it may refuse this protocol's network.
    protocol = get_protocol("quick")
    with suppress(Exception):
        clmodels.check_run(make_method(reference, {}, protocol), protocol)


def _travels(path: Path, root: Path, sources: str) -> bool:
    if not path.is_file() or is_library(str(path.absolute())):
        return False
    if path.is_absolute() and not _is_found_from(root, Path(os.path.normpath(path)), sources):
        return False
    # Caches, secrets and the records of installed packages are no part of the code.
    parts = Path(_name(path, root)).parts
    return not any(p != ".." and (p[0] == "." or p.endswith("-info")) for p in parts)


def _is_input(path: Path, sources: str) -> bool:
    """Whether a file is weights, or the code names it. Libraries also read caches and logs."""
    if not path.is_file() or path.suffix == ".py" or is_library(str(path)):
        return False
    if path.parts[1] in ("proc", "sys", "dev"):
        return False
    is_hidden = any(part[0] == "." and part != ".." for part in path.parts)
    is_named = path.name in sources or (len(path.parts) > 3 and str(path.parent) in sources)
    return path.suffix in _WEIGHTS_ENDINGS or (is_named and not is_hidden)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_found_from(root: Path, path: Path, sources: str) -> bool:
    """Whether the code seems to find a file from its own place. Only then would it find a copy."""
    shared = Path(os.path.commonpath([root, path]))
    spellings = f'"{shared}', f"'{shared}", f"~/{_name(path, Path.home())}"
    if any(each in sources for each in spellings):
        return False
    is_near = shared in root.parents[:2] and shared not in (Path(root.anchor), Path.home())
    return shared == root or (is_near and "__file__" in sources)


def _declared(reference: str, module: ModuleType) -> Iterator[Path]:
    names = getattr(module, DECLARATION, [])
    if not isinstance(names, list | tuple) or not all(isinstance(n, str | Path) for n in names):
        raise InputError(f'{DECLARATION} of {reference} must be a list such as ["weights.pt"].')
    for name in names:
        path = Path(str(module.__file__)).resolve().parent / name
        if not path.exists():
            raise InputError(f"{DECLARATION} of {reference} lists {path}, which does not exist.")
        inside = [each for each in path.rglob("*") if "__pycache__" not in each.parts]
        yield from filter(Path.is_file, [path, *inside])


def _check_size(reference: str, files: Mapping[str, Path]) -> None:
    sizes = {path: path.stat().st_size for path in files.values()}
    if (total := sum(sizes.values())) > MOST_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise InputError(
            f"{reference} reads {total / 1e6:,.0f} MB of files, and at most "
            f"{MOST_BYTES / 1e6:,.0f} MB can be sent to the workers. The largest is {largest}. Put "
            "it at the same absolute path on every machine, and write that path in your code."
        )


def _name(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path, start)).as_posix()
