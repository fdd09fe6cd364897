"""A user's own methods and network as text, so that they can be hashed and sent to workers."""

import importlib.util
import sys
import sysconfig
import tokenize
from modulefinder import ModuleFinder
from pathlib import Path

from pydantic import Field

from sweep.store.records import Model, digest


class OwnCode(Model):
    """The file or module behind one `FILE.py:NAME` or `MODULE:NAME`, with its local imports."""

    #: Source text by path, relative to the folder that imports start from.
    files: dict[str, str]
    #: The reference's file among them, or None if it names a module.
    script: str | None

    @property
    def identity(self) -> str:
        return digest(sorted(self.files.values()))


class CodeBundle(Model):
    #: By the reference as the user wrote it.
    references: dict[str, OwnCode] = Field(default_factory=dict)

    def install(self, folder: Path) -> dict[str, str]:
        """Write the files under `folder`, and return what each reference has become."""
        installed = {}
        for reference, code in self.references.items():
            root = folder / code.identity
            for name, text in code.files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(text, encoding="utf-8")
            sys.path.insert(0, str(root))
            name = reference.rpartition(":")[2]
            installed[reference] = f"{root / code.script}:{name}" if code.script else reference
        return installed


def is_own(reference: str) -> bool:
    return ":" in reference


def collect(reference: str) -> OwnCode:
    """Read the code behind a reference that is known to load."""
    place = reference.rpartition(":")[0].strip()
    if place.casefold().endswith(".py"):
        script = Path(place).expanduser().resolve()
        finder = _finder(script.parent)
        finder.run_script(str(script))
        return OwnCode(files=_sources(finder, script.parent), script=script.name)
    spec = importlib.util.find_spec(place)
    assert spec is not None
    path = Path(str(spec.origin)).resolve()
    root = path.parents[place.count(".") + (path.stem == "__init__")]
    if root == Path(sysconfig.get_path("purelib")).resolve():
        # An installed package is for the nodes' set-up to install; only its identity travels.
        return OwnCode(files={f"{place}.installed": _read(path)}, script=None)
    finder = _finder(root)
    finder.import_hook(place)
    return OwnCode(files=_sources(finder, root), script=None)


def _finder(root: Path) -> ModuleFinder:
    return ModuleFinder(path=[str(root)], excludes=["clmodels", "sweep"])


def _sources(finder: ModuleFinder, root: Path) -> dict[str, str]:
    paths = [Path(file) for module in finder.modules.values() if (file := vars(module)["__file__"])]
    return {
        path.relative_to(root).as_posix(): _read(path) for path in paths if path.suffix == ".py"
    }


def _read(path: Path) -> str:
    with tokenize.open(path) as file:  # line endings and a byte-order mark are no edit
        return file.read()
