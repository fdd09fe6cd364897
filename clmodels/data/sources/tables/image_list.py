"""A table with a row for each image file."""

from pathlib import Path
from typing import NamedTuple

from clmodels.data.broken import MOST_LISTED, listing
from clmodels.data.names import some
from clmodels.data.sequence_spec import as_yaml
from clmodels.data.source import Found
from clmodels.data.sources.tables.listed_files import ListedFiles
from clmodels.data.sources.tables.rows import (
    Columns,
    Table,
    check_labels,
    label_in,
    values_in,
)
from clmodels.data.split_images import FileImages
from clmodels.errors import InputError

#: If so many are missing before the first is found, the root is wrong.
_MOST_MISSING_AT_THE_START = 100


class Listed(NamedTuple):
    labels: dict[str, dict[str, str | None]]  # by split and file
    sessions: dict[str, str]
    notes: list[str]

    def found(self, where: Path) -> Found:
        labels = (label for known in self.labels.values() for label in known.values())
        notes = self.notes + check_labels(labels, where)
        splits = self.labels.items()
        return Found(
            {split: FileImages(known, (), self.sessions) for split, known in splits}, notes
        )


def read_image_list(table: Table, columns: Columns, files: ListedFiles) -> Found:
    return read_rows(table, columns, files).found(table.path)


def read_rows(table: Table, columns: Columns, files: ListedFiles) -> Listed:
    by_split: dict[str, dict[str, str | None]] = {}
    sessions: dict[str, str] = {}
    repeated, missing = [], {}
    by_folder = "label" not in columns.at and not any(columns.header)
    for line, cells in table.body(columns):
        try:
            values = values_in(cells, columns)
            file = files.find(values["path"], files.root(values["split"]))
            if file is None:
                missing[line] = values["path"]
                if not by_split and len(missing) >= _MOST_MISSING_AT_THE_START:
                    break
                continue
            label = label_in(Path(file).parent.name if by_folder else values.get("label", ""))
            known = by_split.setdefault(values["split"], {})
            if file in known:
                repeated.append(line)
            if known.setdefault(file, label) != label:
                raise InputError(f"{file} is labelled {known[file]!r} and {label!r}. Keep one.")
            if "session" in values:
                sessions[file] = label_in(values["session"]) or ""
        except InputError as error:
            raise table.error(line, error) from None
    notes = _check_missing(table, missing, files, found_any=bool(by_split))
    if not by_split:
        raise InputError(f"{table.path} lists no images. Add a row for each, under the header.")
    if repeated:
        notes.append(f"{table.path}: repeated rows are used only once (line {some(repeated)}).")
    notes += _label_notes(table.path, columns)
    notes += files.reading.without_effect(table.path, "image_shape")
    return Listed(by_split, sessions, notes)


def _check_missing(
    table: Table, missing: dict[int, str], files: ListedFiles, *, found_any: bool
) -> list[str]:
    if not missing:
        return []
    if found_any and files.reading.skip_broken:
        lines = some(missing, MOST_LISTED)
        return [f"{table.path}: missing files are left out ({len(missing):,}): line {lines}."]
    causes = [str(table.error(at, f"there is no file {path!r}.")) for at, path in missing.items()]
    where = f"Paths are relative to {files.root()}."
    if found_any:
        raise InputError(
            f"{listing(causes)}\n{where} Correct or remove these rows, or add this line to the "
            "sequence file:\n  skip_broken: true"
        )
    lines = "".join(files.root_line(files.root_of(next(iter(missing.values())))))
    raise InputError(
        f"{causes[0]} {where} If the images are in another folder, add it to the sequence file:"
        f"\n  {lines or 'root: FOLDER'}"
    )


def _label_notes(path: Path, columns: Columns) -> list[str]:
    if "label" in columns.at:
        return []
    if not any(columns.header):
        return [f"{path} has no labels, so the name of each image's folder is its class."]
    others = [name for at, name in enumerate(columns.header) if at not in columns.at.values()]
    return [
        f"{path} has no column `label`, but {some(filter(None, others), 12)}. If one of these has "
        f"the classes, name it in the sequence file: `columns: {{label: {as_yaml(name)}}}`."
        for name in [*filter(None, others)][:1]
    ]
