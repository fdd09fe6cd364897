"""The real driver, with workers that report a hanging call after seconds instead of a minute."""

import sys


def make_impatient_worker(inputs, folder):
    from sweep.driver.tune.trainable import make_worker
    from sweep.worker import stalls

    stalls.STALL_SECONDS = 3
    return make_worker(inputs, folder)


if __name__ == "__main__":
    from sweep.driver.drive import main

    main(sys.argv[1:], make_impatient_worker)
