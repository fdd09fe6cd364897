"""What launches recorded against the user's code stays in the report while it matters."""

from sweep.report import notes
from sweep.report.findings import Findings
from sweep.store.records import StudyRecord
from tests.sweep.report.factory import Factory, launch_of

FAULTS = ("mine ends differently when resumed.", "mine-too has a strength without effect.")
EDITS = ("mine has changed in mine.py", "the network has changed in mine.py")


def test_they_last_over_launches_until_the_method_is_redone(tmp_path):
    factory = Factory(tmp_path / "s", ("vanilla",))
    factory.launch()
    results, first = factory.results, factory.results.launches[0]
    (budget,) = first.budgets.values()

    def launch(generations, **recorded):
        budgets = dict(first.budgets)
        for name, number in generations.items():
            method, code = f"mine.py:{name}", {name: "hash"}
            study = StudyRecord(label=name, method=method, generation=number, pins={}, code=code)
            results.save(study)
            budgets[study.id] = budget
        count = len(results.launches)
        results.save(launch_of(results, budgets, created=first.created + count, **recorded))
        said = " ".join(notes.warnings(Findings(results)))
        return [said.count(line) for line in (*FAULTS, *EDITS)]

    both = {"mine": 0, "mine-too": 0}
    assert launch(both, faults=FAULTS) == [1, 1, 0, 0]
    assert launch(both, faults=FAULTS[:1], accepted_edits=EDITS) == [1, 1, 1, 1]
    assert launch({}) == [1, 1, 1, 1]
    assert launch({"mine": 1, "mine-too": 0}) == [0, 1, 0, 1]
    assert launch({"mine": 1, "mine-too": 1}) == [0, 0, 0, 1]
