"""The real driver, with a trainer that notes where Ray placed each run and needs no real GPU."""

import json
import os
import sys
import time

from tests.sweep.formula import Formula


class Placed(Formula):
    def verdict(self, spec):
        import ray

        assigned = ray.get_runtime_context().get_assigned_resources()
        share = max(amount for name, amount in assigned.items() if name.startswith("GPU"))
        started = time.time()
        time.sleep(float(os.environ["RUN_SECONDS"]))
        card = os.environ["CUDA_VISIBLE_DEVICES"]
        line = [spec.method, os.getpid(), card, share, started, time.time()]
        with open(os.environ["JOURNAL"], "a") as journal:  # noqa: PTH123
            print(json.dumps(line), file=journal)
        needed = {"lwf": 0.75, "aux-us": 2}.get(spec.method, 0)
        return "out-of-memory" if share < needed else "complete"


def try_a_counted_card(inputs, specs, graphs):
    from sweep.worker.tryout import CountedCard, try_out

    if graphs:
        os._exit(1)
    return try_out(inputs, specs, CountedCard("counted card", int(os.environ["CARD_BYTES"])))


if __name__ == "__main__":
    from sweep.driver.drive import main
    from sweep.driver.tune import nodes

    if os.environ["CARD_BYTES"]:
        nodes._try_this_card = try_a_counted_card
    main(sys.argv[1:], Placed)
