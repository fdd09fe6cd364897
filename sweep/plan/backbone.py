"""A sweep's pretrained model: where its driver finds the files, and what the workers need."""

from collections.abc import Container, Iterable
from pathlib import Path

import numpy as np

from clmodels.errors import InputError
from clmodels.pretrained.files import hash_of
from clmodels.protocol import Protocol
from sweep.results.trials import Results
from sweep.store.records import Model
from sweep.worker.backbone import BackboneFiles


class Backbone(Model):
    hash: str
    #: By their names in a model's folder.
    files: dict[str, Path]
    #: Whether any run passes images through it. If none does, the runs get only features.
    runs_need_it: bool

    def read(self) -> BackboneFiles:
        contents = {name: np.fromfile(path, np.uint8) for name, path in self.files.items()}
        if hash_of(self.files) != self.hash:
            raise InputError(
                "The pretrained model's files changed while the sweep was starting. Run the "
                "command again when they are no longer being changed."
            )
        return contents


def pinned_as_stored(
    protocol: Protocol, sequence: str, stored: Results | None, given: Container[str]
) -> Protocol:
    """A stored sweep keeps its model's commit, and the way that it trains the head.

    `given` are the protocol's fields that the command sets.
    """
    from clmodels.pretrained.loading import pinned  # loads PyTorch, which the driver must not

    if not stored:
        return pinned(protocol)
    earlier = stored.sequences.get(sequence, stored.header).protocol
    if not earlier.standardise:
        kept = [name for name in ("min_steps", "standardise") if name not in given]
        protocol = protocol.replace(**{name: getattr(earlier, name) for name in kept})
    same = earlier.pretrained if earlier.network == protocol.network else None
    return pinned(protocol, same.commit if same else None)


def plan_backbone(protocol: Protocol, needs_images: Iterable[bool]) -> Backbone | None:
    """`needs_images` has an answer for each method."""
    from clmodels.pretrained.loading import files_of  # loads PyTorch, which the driver must not

    if not protocol.pretrained:
        return None
    return Backbone(
        hash=protocol.pretrained.hash,
        files=dict(files_of(protocol)),
        runs_need_it=not protocol.caches_features or any(needs_images),
    )
