"""The files that a user's code names in its strings. For this the code is read, and never run."""

import ast
import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from clmodels.own_code import is_library

#: The list in which a user's file gives what it needs but does not name.
DECLARATION = "NEEDED_FILES"

_WEIGHTS = (
    *(".pt", ".pth", ".safetensors", ".ckpt", ".bin", ".tar", ".h5", ".hdf5", ".onnx"),
    *(".npy", ".npz", ".pkl", ".parquet"),
)
_CONFIGURATIONS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg")
_MOST_CONFIGURATION_BYTES = 2**20
_MOST_JOINED_FOLDERS = 4
_SECRET = re.compile(r"secret|credential|passw|token(?!i)|api.?key|\.(env|pem|key)$", re.I)
_WRITERS = ("save", "savez", "savefig", "save_file", "write_text", "write_bytes", "to_csv")


class NamedFiles:
    """Of one method or network, whose `sources` are given by their paths from `root`."""

    def __init__(self, root: Path, sources: dict[str, str]) -> None:
        self._root, self._text = root, "\n".join(sources.values())
        self._folders = sorted({root, *((root / name).parent for name in sources)})
        #: Strings that may begin a path, and those that continue one, as in `HERE / "start.pt"`.
        self._first, self._joined, self._patterns = _strings_in(sources.values())
        self._search()
        if more := {name for path in self.sent | self.staying for name in _weights_in(path)}:
            self._first |= more
            self._search()

    def _search(self) -> None:
        """Finds `staying`, which the code reads by their absolute paths, and `sent`.

        A path in `sent` is relative if the code may open it from the working folder.
        """
        first = set(map(os.path.expanduser, self._first))
        absolute = {name for name in first if re.match(r"/(?!(proc|sys|dev)\b)[^/]", name)}
        found = self._files(Path(), absolute)
        if ".home()" in self._text and self._root != Path.home():
            found |= self._files(Path.home(), self._joined)
        self.staying = {path for path in found if path.suffix in _WEIGHTS or not _is_hidden(path)}

        relative = {name for name in first if not name.startswith("/")}
        found = self._files(Path(), relative)
        for folder in self._folders:
            found |= self._files(folder, relative | self._joined)
        for folder in self._above():
            nearer = {path.name for path in found}
            found |= {path for path in self._files(folder, self._joined) if path.name not in nearer}
        self.sent = {path for path in found - self.staying if not self._is_private(path)}

    def would_find_copy(self, path: Path) -> bool:
        """Whether the code seems to reach this absolute path from its own place."""
        near = any(map(path.is_relative_to, [self._root, *self._above()]))
        return near and str(path) not in self._text

    def doubtful(self) -> Iterator[Path]:
        """What else it may read: the files that fit a name such as `f"{size}.pt"`, and the named
        folders of weights, which a library may be given whole."""
        for start in self._folders if "__file__" in self._text else ():
            for folder in [start, *self._inner(start, self._joined)]:
                for pattern in sorted(self._patterns):
                    yield from self._unsent(folder, pattern)
                is_used = folder == start or any(folder in path.parents for path in self.sent)
                if not is_used and any(p.suffix in _WEIGHTS for p in self._unsent(folder, "*")):
                    yield folder

    def _unsent(self, folder: Path, pattern: str) -> Iterator[Path]:
        for name in glob.iglob(pattern, root_dir=folder):  # noqa: PTH207 (Path's refuses `a**`)
            path = folder / name
            if _is_input(path) and path not in self.sent and not self._is_private(path):
                yield path

    def _above(self) -> list[Path]:
        near = self._root.parents[:2] if "__file__" in self._text else ()
        return [path for path in near if not Path.home().is_relative_to(path)]

    def _files(self, start: Path, names: Collection[str]) -> set[Path]:
        """Those at `start / name`, and those that more strings lead to from a folder there."""
        paths, steps = [start / name for name in names], self._steps()
        paths += [folder / step for folder in self._inner(start, names) for step in steps]
        return set(filter(_is_input, paths))

    def _inner(self, start: Path, names: Collection[str]) -> Iterator[Path]:
        level = [start]
        for _ in range(_MOST_JOINED_FOLDERS):
            level = list(filter(os.path.isdir, (at / name for at in level for name in names)))
            yield from level
            names = self._steps()

    def _steps(self) -> set[str]:
        return {name for name in self._first | self._joined if not name.startswith(("/", ".."))}

    def _is_private(self, path: Path) -> bool:
        """Code may name a key for another purpose than training, such as an upload."""
        name = Path(os.path.relpath(path, self._root))
        return _is_hidden(name) or (path.suffix not in _WEIGHTS and bool(_SECRET.search(str(name))))


def _is_input(path: Path) -> bool:
    """A file without an ending is left out, since any word in the code could be its name."""
    is_data = path.suffix not in ("", ".py", ".pyc")
    # Path.is_file raises on a name that is too long.
    return is_data and os.path.isfile(path) and not is_library(str(path.absolute()))  # noqa: PTH113


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") and part != ".." for part in path.parts)


def _weights_in(path: Path) -> list[str]:
    """A configuration may name the weights."""
    if path.suffix not in _CONFIGURATIONS or path.stat().st_size > _MOST_CONFIGURATION_BYTES:
        return []
    words = re.findall(r"[\w./~+-]+", path.read_text("utf-8", "replace"))
    return [word for word in words if word.endswith(_WEIGHTS)]


def _strings_in(sources: Iterable[str]) -> tuple[set[str], set[str], set[str]]:
    """Those that may begin a path, those that continue one, and the patterns of computed names."""
    code = ast.Module([line for source in sources for line in ast.parse(source).body], [])
    unread = _variables_in(ast.walk(code)) - _variables_in(_reading(code, set()))
    nodes = list(_reading(code, unread | {DECLARATION}))
    continuing = {part for node in nodes for part in _continuations(node)}
    globbed = {part for node in nodes if _called(node).endswith("glob") for part in ast.walk(node)}
    first, joined, patterns = set[str](), set[str](), set[str]()
    for node in nodes:
        text = re.sub(r"\{[^{}]*\}|%\d*[sd]", "*", _text_of(node))
        if continues := node in continuing or text.startswith("*/"):
            text = re.sub(r"^(\**/)+", "", text)
        if not text.strip("./") or not text.isprintable():
            continue
        if re.fullmatch(r"\.\w+", text):  # an ending, which is added to a name
            patterns.add(f"*{text}")
        if "*" not in text:
            (joined if continues else first).add(text)
        elif text[0] != "/" and (node in globbed or re.search(r"\.\w+$", text)):
            patterns.add(text)
    return first, joined, patterns


def _reading(node: ast.AST, unread: set[str]) -> Iterator[ast.AST]:
    """All nodes but docstrings, the main block, writes, and what is assigned to `unread`."""
    match node:
        case ast.Expr(ast.Constant()) | ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()])):
            return
        case ast.Assign([ast.Name(name) | ast.Attribute(attr=name)]) if name in unread:
            return
        case ast.Call() if _writes(node):
            return
    yield node
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)):
            yield from _reading(child, unread)


def _writes(call: ast.Call) -> bool:
    given = map(_text_of, [*call.args, *(keyword.value for keyword in call.keywords)])
    opens = _called(call) == "open" and any(re.fullmatch("[wax][bt+]*", text) for text in given)
    return opens or _called(call) in _WRITERS


def _continuations(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.BinOp(op=ast.Div() | ast.Add()):
            return [node.right]
        case ast.Call() if _called(node) in ("join", "Path"):
            return node.args[1:]
        case ast.Call() if _called(node) in ("joinpath", "with_name"):
            return node.args
    return []


def _variables_in(nodes: Iterable[ast.AST]) -> set[str]:
    found = set()
    for node in nodes:
        match node:
            case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()) | ast.alias(name):
                found.add(name)
    return found


def _called(node: ast.AST) -> str:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""


def _text_of(node: ast.AST) -> str:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(_text_of(part) or "*" for part in parts)
    return ""
