"""Show how a sequence is read, without training: its tasks, every warning, and a contact sheet.

The contact sheet is a picture with a few images of each class, as the network gets them.

python -m sweep.preview seq=pets.yaml
"""

from collections.abc import Sequence

from clmodels.errors import InputError
from sweep.cli.command import run_command
from sweep.errors import DONE
from sweep.keys.settings import PreviewSettings


def main(argv: Sequence[str]) -> int:
    from sweep.cli.console import make_console
    from sweep.cli.previewing import preview
    from sweep.keys.arguments import read_arguments
    from sweep.keys.sorting import sort_keys

    keys = sort_keys(PreviewSettings, read_arguments(argv))
    for key in keys.pins:
        raise InputError(f"{key} is an option of a method, and a preview trains none. Remove it.")
    preview(keys, make_console())
    return DONE


if __name__ == "__main__":
    run_command(main, __doc__, PreviewSettings, windows=True)
