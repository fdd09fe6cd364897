"""The real driver, with workers that report a hanging call after seconds instead of a minute."""

import sys


def make_impatient_worker(workload, folder):
    from sweep import stalls
    from sweep.tune.trainable import make_worker

    stalls.STALL_SECONDS = 3
    return make_worker(workload, folder)


if __name__ == "__main__":
    from sweep.driver import main

    main(sys.argv[1:], make_impatient_worker)
