"""YAML files, read with every scalar left as text.

Whoever uses a value knows its type (see `Option.parse`), so YAML's guesses are not needed, and
they are often wrong: it takes `1e7` for text, `no` for false and `01` for 1.
"""

from pathlib import Path
from typing import Any

import yaml

from clmodels.errors import InputError
from clmodels.files.textfile import read_text

__all__ = ["read_yaml"]

MOST_BYTES = 2**20
MOST_DEPTH = 32
MOST_VALUES = 200_000  # with every alias written out

_PLAIN_TAGS = {
    f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "seq", "map")
}
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def read_yaml(path: str | Path) -> Any:
    """The file as nested dicts, lists and strings. An empty file gives `{}`, an empty value `""`.

    A key's value `null` is an empty one: programs write it so.
    Raises `InputError`, with the file and the line, for anything that is not plain, sound YAML.
    """
    path = Path(path).expanduser()
    text = read_text(path, MOST_BYTES)
    try:
        _check_depth(text)
        root = yaml.compose(text, _Loader)
        content = "" if root is None else _Expansion().plain(root, depth=0)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise InputError(f"{path}, line {line + 1}: {_explain(error, text, line)}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0))
        raise InputError(f"{path}, line {line + 1}: remove the control character.") from None
    return {} if content == "" else content


class _Refused(yaml.MarkedYAMLError):
    """Sound YAML that we don't take."""

    def __init__(self, problem: str, where: Any) -> None:
        super().__init__(problem=problem, problem_mark=where.start_mark)


def _explain(error: yaml.MarkedYAMLError, text: str, line: int) -> str:
    if isinstance(error, _Refused):
        return str(error.problem)
    written = "".join(text.split("\n")[line : line + 1])
    if "\t" in written[: len(written) - len(written.lstrip())]:
        return "YAML can't be indented with tabs. Use spaces."
    if "\xa0" in "".join(text.split("\n")[max(line - 1, 0) : line + 1]):
        return "this or the previous line has a no-break space. Replace it with a normal space."
    if "\\" in written and '"' in written:
        return "a backslash has a special meaning inside double quotes. Use single quotes."
    cause = " ".join(part for part in (error.context, error.problem) if part)
    return f"this is not valid YAML ({cause}). Check its indentation, brackets and quotes."


def _too_deep(where: Any) -> _Refused:
    return _Refused(f"it is nested deeper than the limit of {MOST_DEPTH} levels.", where)


def _check_depth(text: str) -> None:
    """Composing recurses, so the depth is first checked on the flat stream of events."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MOST_DEPTH:
            raise _too_deep(event)


def _is_null(node: yaml.Node) -> bool:
    unquoted = isinstance(node, yaml.ScalarNode) and not node.style
    return unquoted and node.value in ("null", "Null", "NULL", "~")


class _Expansion:
    """Turns nodes into plain values, and counts them, since aliases can multiply a small file."""

    def __init__(self) -> None:
        self.values = 0

    def plain(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1
        if self.values > MOST_VALUES:
            problem = f"it has more than the limit of {MOST_VALUES:,} values, including aliases."
            raise _Refused(problem, node)
        if depth > MOST_DEPTH:
            raise _too_deep(node)
        if node.tag not in _PLAIN_TAGS:
            raise _Refused(f"the tag {node.tag} is not supported. Write a plain value.", node)
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.plain(item, depth + 1) for item in node.value]
        return self._mapping(node, depth)

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _Refused("a key must be a plain name, not a list or a mapping.", key)
            if key.value in lines:
                first = lines[key.value]
                raise _Refused(f"the key {key.value!r} repeats line {first}. Keep one.", key)
            lines[key.value] = key.start_mark.line + 1
            value = "" if _is_null(item) else self.plain(item, depth + 1)
            if key.value != "<<":
                own[key.value] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise _Refused("<< must be given a mapping, such as *defaults.", key)
                merged = base | merged
        return merged | own
