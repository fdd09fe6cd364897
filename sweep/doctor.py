"""Check that a sweep can run: versions, disk, MLflow, data, and a training step on each device.

python -m sweep.doctor
python -m sweep.doctor seq=c10-k-2 methods=ewc,lwf    (accepts the same keys as sweep.launch)
"""

from collections.abc import Sequence

from sweep.cli.command import run_command
from sweep.errors import DONE, FAILED
from sweep.keys.settings import LaunchSettings


def main(argv: Sequence[str]) -> int:
    from sweep.keys.arguments import read_arguments
    from sweep.keys.sorting import sort_keys
    from sweep.plan.request import read_requests

    arguments = read_arguments(argv)
    request = read_requests(argv)[0] if "seq" in arguments else None
    keys = request or sort_keys(LaunchSettings, arguments)

    from sweep.cli.preflight import diagnose

    failures = 0
    for subject, passed, text in diagnose(keys.settings(), request):
        print(f"{'ok' if passed else 'FAILED':<7}{subject}: {text}", flush=True)
        failures += not passed
    return FAILED if failures else DONE


if __name__ == "__main__":
    run_command(main, __doc__, LaunchSettings)
