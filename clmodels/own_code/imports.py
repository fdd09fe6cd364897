"""Loading a user's own method or network from `file.py:Name` or `module:Name`."""

import hashlib
import importlib
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from clmodels.errors import InputError, match_name
from clmodels.own_code.file_reads import is_library
from clmodels.own_code.folders import OUR_PACKAGES, find_elsewhere, home_of, own_folder

_given: dict[str, object] = {}
_stand_ins: ContextVar[Mapping[str, Path] | None] = ContextVar("stand_ins", default=None)


@contextmanager
def standing_in(places: Mapping[str, Path]) -> Iterator[None]:
    """For a while, load each `FILE.py` from another file, and each `MODULE` from a folder."""
    token = _stand_ins.set(places)
    try:
        yield
    finally:
        _stand_ins.reset(token)


def reference_to(thing: object) -> str:
    """A name for `load_object` that holds within this process."""
    name = re.sub(r"\W", "", getattr(thing, "__name__", "")) or "callable"
    _given[reference := f"<python {id(thing):x}>:{name}"] = thing
    return reference


def load_object(spec: str) -> object:
    """The object that `spec` names. Whatever goes wrong is an `InputError`."""
    if spec in _given:
        return _given[spec]
    source, _, name = (part.strip() for part in spec.rpartition(":"))
    if not source or not name.isidentifier():
        raise InputError(f"{spec!r} is not an import path. Write FILE.py:NAME or MODULE:NAME.")
    module = load_module(source)
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        name = match_name(name, public, f"name in {source}:")
    return getattr(module, name)


def load_module(source: str) -> ModuleType:
    """The module of `FILE.py` or `MODULE`. Whatever goes wrong is an `InputError`."""
    place = (_stand_ins.get() or {}).get(source)
    try:
        if source.endswith(".py"):
            return _run_file(str(place or source))
        return _import_module(source, place)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Importing {source} failed: {describe(error)}") from error


def describe(error: BaseException) -> str:
    """One line on an error in a user's code, with the place where it was raised."""
    text = f"{type(error).__name__}: {error}".partition("\n")[0]
    frames = traceback.extract_tb(error.__traceback__)
    libraries = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<")
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    return f"{text} ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else text


def _import_module(source: str, place: Path | None) -> ModuleType:
    top = source.partition(".")[0]
    spec = find_elsewhere(top) if top and top not in OUR_PACKAGES else None
    home = place or (home_of(spec) if spec else None)
    if home is None or is_library(f"{home}/"):
        return importlib.import_module(source)
    with own_folder(home.resolve()).entered():
        return importlib.import_module(source)


def _run_file(source: str) -> ModuleType:
    path = Path(source).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path before the colon.")
    code = path.read_bytes()
    # Named by its content: an edited file is run again, an unchanged one gives the same classes.
    name = f"_clmodels_own_{hashlib.sha256(bytes(path) + code).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            own_folder(path.parent).run(compile(code, path, "exec"), module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
