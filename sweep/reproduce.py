"""Run a published experiment, and print its results next to the published ones.

If it is interrupted, the same command resumes it.

python -m sweep.reproduce table=4.1
python -m sweep.reproduce table=5.2,5.3 seq=c10-k methods=ewc,lwf protocol=thesis seeds=3
python -m sweep.reproduce paper=buzzega-2020
"""

from collections.abc import Sequence

from sweep.cli.command import run_command
from sweep.keys.settings import ReproduceSettings


def main(argv: Sequence[str]) -> int:
    from sweep.papers.request import read_request

    request = read_request(argv)

    from sweep.cli.console import make_console
    from sweep.cli.reproducing import Reproduction
    from sweep.cluster.place import find_place

    return Reproduction(request, find_place(request.settings), make_console()).run()


if __name__ == "__main__":
    run_command(main, __doc__, ReproduceSettings)
