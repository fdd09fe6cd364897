"""How many different labels a sequence has, where some of its tasks share them.

Format 1 has no field for this, and its readers refuse new fields. So it is one more entry of
`SequenceRecord.file_fields`, where they skip whatever is not a field of the protocol.
"""

from collections.abc import Sequence
from itertools import accumulate

from sweep.store.records import SequenceRecord

_PREFIX = "labels_so_far="


def label_entries(labels: Sequence[Sequence[int]]) -> tuple[str, ...]:
    """What to add to `file_fields`, given each task's labels. Nothing, if none is shared."""
    counts = [len(seen) for seen in accumulate(map(set, labels), lambda a, b: a | b)]
    shared = counts[-1] < sum(map(len, labels))
    return (_PREFIX + ",".join(map(str, counts)),) if shared else ()


def count_labels(sequence: SequenceRecord, tasks: int | None) -> int:
    """The number of different labels in the first `tasks` tasks, or in all."""
    for entry in sequence.file_fields:
        if entry.startswith(_PREFIX):
            return int(entry.removeprefix(_PREFIX).split(",")[:tasks][-1])
    return sum(sequence.classes[:tasks])
