"""Whether the user's code still does what it did when the sweep's results were trained."""

import ast
from pathlib import Path

from clmodels.methods import split_method
from sweep.plan.copies import copy_of
from sweep.plan.earlier import last_launch_of, last_method_of
from sweep.plan.methods import Variant
from sweep.results.trials import Results, is_settled
from sweep.store.merge import Unlike
from sweep.store.records import CodeCopy, StudyRecord
from sweep.worker.own_code import CodeBundle, OwnCode
from sweep.worker.own_files import read_source


class Edits:
    """Code keeps its stored hash if its meaning is the same, or if the user accepts the edit."""

    def __init__(self, stored: Results | None, code: CodeBundle) -> None:
        self._stored, self._code = stored, code
        #: By label, and for the network under "": each real edit, in words.
        self._found: dict[str, list[str]] = {}

    def network_hash(self, reference: str) -> str | None:
        stored, code = self._stored, self._code.references.get(reference)
        if not (code and stored and stored.launches and stored.header.network_code):
            return code.identity if code else None
        if stored.header.protocol.network == reference:
            copy = stored.launches[-1].code.get(reference)
            self._compare("", "the network", code, copy, stored.header.network_code)
        return stored.header.network_code

    def with_stored_hashes(self, study: StudyRecord, variant: Variant) -> StudyRecord:
        stored = self._stored
        old = next((s for s in stored.studies if s.label == study.label), None) if stored else None
        if not (stored and old and old.code.keys() == study.code.keys()):
            return study
        if not any(run.spec.study == old.id and is_settled(run) for run in stored.runs.values()):
            return study
        launch, hashes = last_launch_of(stored, old), {}
        before = split_method(last_method_of(stored, old), launch.code)
        for part, reference, earlier in zip(
            variant.parts, variant.references, before, strict=False
        ):
            if code := self._code.references.get(reference):
                hashes[part.name] = old.code[part.name]
                copy = launch.code.get(earlier)
                self._compare(study.label, part.name, code, copy, old.code[part.name])
        return study.model_copy(update={"code": study.code | hashes})

    def settle(self, *, accept: bool) -> tuple[str, ...]:
        """The edits that were accepted. Raises `Unlike` if there are any others."""
        edits = tuple(dict.fromkeys(edit for found in self._found.values() for edit in found))
        if accept or not edits or not self._stored:
            return edits
        labels = ",".join(self._found)
        redo = "" if "" in self._found else f", or redo={labels} to start that method again"
        raise Unlike(
            f"The sweep {self._stored.store.name!r} already has results that cannot be mixed with "
            f"the new ones: {'; '.join(edits)}.",
            f"Give another name={redo}. If the edit changes no result, add accept_edits=true. "
            "The sweep's report will mention it.",
        )

    def _compare(
        self, label: str, subject: str, code: OwnCode, copy: CodeCopy | None, stored_hash: str
    ) -> None:
        assert self._stored
        root = self._stored.store.folder / copy.root if copy else None
        if copy and root and all((root / name).is_file() for name in copy.sources):
            changed = ", ".join(_changed_files(code, copy, root))
            edit = f"{subject} has changed in {changed}" if changed else None
        else:
            edit = f"{subject} has changed" if code.identity != stored_hash else None
        if edit:
            self._found.setdefault(label, []).append(edit)


def _changed_files(code: OwnCode, copy: CodeCopy, root: Path) -> list[str]:
    """A source file may have been renamed."""
    old = {name: _meaning(read_source(root / name)) for name in copy.sources}
    new = {name: _meaning(text) for name, text in code.files.items()}
    hashes = copy_of(code).beside
    changed = [
        name for name in {**hashes, **copy.beside} if hashes.get(name) != copy.beside.get(name)
    ]
    if sorted(old.values()) == sorted(new.values()):
        return changed
    edited = [name for name in new if new[name] != old.get(name)]
    return [*(edited or old.keys() - new.keys()), *changed]


def _meaning(source: str) -> str:
    """The same whatever its comments, docstrings and formatting."""
    return ast.dump(_WithoutDocstrings().visit(ast.parse(source)))


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Pass(self, node: ast.Pass) -> None:
        return None  # which a docstring may replace
