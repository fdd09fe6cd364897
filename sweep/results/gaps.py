"""What a sweep's folder has lost, as after an interrupted copy, and how to get it back."""

from clmodels.errors import InputError
from sweep.results.trials import Results
from sweep.store.folder import Store

WAY_OUT = (
    "Copy the folder again, or run the sweep's launch command again. It writes or "
    "trains only what is missing."
)


class Incomplete(InputError):
    def __init__(self, results: Results, causes: list[str], way_out: str = WAY_OUT) -> None:
        super().__init__(f"{results.store.folder} is incomplete: {'; '.join(causes)}. {way_out}")


def load_readable(store: Store) -> Results:
    require_readable(results := Results.load(store))
    return results


def require_readable(results: Results) -> None:
    """Refuse a sweep in which some records can't be read without others that are missing."""
    if causes := missing_records(results):
        raise Incomplete(results, causes)


def missing_records(results: Results) -> list[str]:
    """A missing trial or run is not listed, since it looks like one that is still to come."""
    sequences = {name for launch in results.launches for name in launch.spec.sequences}
    asked = {study for launch in results.launches for study in launch.budgets}
    generations = {study.label: study.generation for study in results.studies}
    trained = {run.spec.study for run in results.runs.values()}
    unasked = sorted(
        study.label
        for study in results.all_studies.values()
        if study.id in trained - asked and study.generation > generations.get(study.label, -1)
    )
    causes = [
        f"sequences/ has no record of {name}"
        for name in sorted(sequences - results.sequences.keys())
    ]
    causes += [
        f"studies/{study}.json, the record of a method, is missing or incomplete"
        for study in sorted(asked - results.all_studies.keys())
    ]
    if unasked:
        causes.append(f"launches/ has no record of the launch of {', '.join(unasked)}")
    elif not results.launches and (results.runs or results.store.damaged):
        causes.append("launches/ has no record of its launch")
    return causes
