"""How long the default `thesis` sweep takes on a number of slots, in lengths of one run.

    python -m benchmarks.slots 32 128 512
    python -m benchmarks.slots 64 --ray 20

The sweep is replayed through the real queue, with results from the truth table. `--ray SECONDS`
also runs it through the real driver and Ray Tune, with runs that sleep for about that long.
`benchmarks.designs --slots N` measures how good its answer is.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from benchmarks.truth_table import TruthTable, run_length
from sweep.results.trials import Results
from sweep.worker.messages import Finished

TABLE = Path(__file__).with_name("truth-c10-k-2.csv")
#: A replay looks at no image, so any sequence will do.
KEYS = "seq=digits-2", "protocol=thesis", "protocol.image_size=8"


class Sleeper:
    def __init__(self, inputs, folder):
        self._inputs, self._table = inputs, TruthTable(TABLE)

    def train(self, spec, checkpoint):
        time.sleep(seconds := run_length(spec) * float(os.environ["RUN_SECONDS"]))
        yield Finished(self._table.record(self._inputs, spec, seconds))


def on_ray(job, slots, seconds):
    """Run lengths from the start of the first run to the end of the last."""
    with tempfile.TemporaryDirectory() as out:
        where = job.where.replace(node_types=({"CPU": slots},))
        job, file = job.replace(folder=Path(out, "sweep"), where=where), Path(out, "job.json")
        file.write_text(job.model_dump_json())
        own = {"PYTHONPATH": str(Path(__file__).parents[1]), "RUN_SECONDS": str(seconds)}
        code = "from benchmarks.slots import Sleeper; from sweep.driver.drive import main"
        command = [sys.executable, "-c", f"{code}; main([{str(file)!r}], Sleeper)"]
        subprocess.run(command, env=os.environ | own, stdin=subprocess.DEVNULL, check=True)
        runs = Results.load(job.store).runs.values()
    first = min(run.created - run.worker_seconds for run in runs)
    return (max(run.created for run in runs) - first) / seconds, len(runs)


def main(argv=None):
    from benchmarks.designs import plan_job, replay  # loads PyTorch, which a sleeper needs not

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="+", metavar="SLOTS or KEY=VALUE")
    parser.add_argument("--replays", type=int, default=3)
    parser.add_argument("--ray", type=float, metavar="SECONDS")
    arguments = parser.parse_intermixed_args(argv)
    job = plan_job([*KEYS, *(word for word in arguments.words if "=" in word)])
    table = TruthTable(TABLE)
    for slots in (int(word) for word in arguments.words if "=" not in word):
        plays = [replay(job, table, seed, slots) for seed in range(arguments.replays)]
        length, work = fmean(each.length for each in plays), fmean(each.work for each in plays)
        runs, busy = fmean(len(each.results.runs) for each in plays), work / length / slots
        print(f"{slots} slots: {length:.1f} run lengths, {runs:.0f} runs, busy {busy:.0%}")
        if arguments.ray:
            real, runs = on_ray(job, slots, arguments.ray)
            print(
                f"  on Ray: {real:.1f} run lengths, {runs} runs, {real / length:.2f} of the replay"
            )


if __name__ == "__main__":
    main()
