"""Carry a sweep's missing runs to a machine that has `clmodels` alone, and their records back.

    python -m benchmarks.carry out FOLDER seq=c10-k-2 protocol=thesis     the keys of sweep.launch
    python -m benchmarks.runs FOLDER --seconds 500                        on the other machine
    python -m benchmarks.carry in FOLDER runs/c10-k-2-thesis

`out` starts the sweep if it is new, and lists every run that can be asked for before more results
are in. FOLDER gets the list, the images, and a store with no runs, to which `benchmarks.runs` adds.
"""

import argparse
import gzip
import json
import pickle
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.runs import CODE, LIST, STORE
from clmodels import InputError
from sweep.driver.drive import open_results
from sweep.errors import SweepError
from sweep.plan.build import make_plan
from sweep.plan.job import worker_inputs
from sweep.plan.machines import Place
from sweep.plan.request import read_request
from sweep.search.run_queue import RunQueue
from sweep.store.folder import Store
from sweep.store.lock import driving
from sweep.store.merge import merge
from sweep.store.records import RunRecord
from sweep.worker.own_code import installed_method
from sweep.worker.training import probes_of


def carry_out(folder, keys):
    """Write the runs that the sweep of these keys lacks into `folder`, and say how many."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty, and may hold records. Give a new folder.")
    job = make_plan(read_request(keys), Place("another machine", False, ())).job
    with driving(job.store):
        run_queue = RunQueue(open_results(job), job.launch, job.confirm_trials)
        specs = list(iter(run_queue.next_run, None))
    if not specs:
        return job.store, 0

    store = Store(folder / STORE)
    store.create(job.header)
    for record in Store(job.folder).read_new():
        if not isinstance(record, RunRecord):
            store.write(record)
    inputs = worker_inputs(job)
    needed = dict.fromkeys((spec.sequence, spec.phase) for spec in specs)
    files = {need: f"images-{number}.pickle.gz" for number, need in enumerate(needed)}
    for need, name in files.items():
        (folder / name).write_bytes(gzip.compress(pickle.dumps(inputs.images[need]), 3))
    own = {
        reference: installed.replace(str(folder / "code"), CODE)
        for reference, installed in job.code.install(folder / "code").items()
    }
    runs = [_entry(spec, inputs, files[spec.sequence, spec.phase], own) for spec in specs]
    (folder / LIST).write_text(
        json.dumps({"acceleration": asdict(job.where.acceleration), "runs": runs})
    )
    return job.store, len(runs)


def _entry(spec, inputs, images, own):
    protocol = inputs.sequences[spec.sequence].protocol
    record = inputs.record(spec, "failed")
    return {
        "key": spec.key,
        "images": images,
        "method": spec.method and installed_method(spec.method, own),
        "network": own.get(protocol.network, protocol.network),
        "probes": asdict(probes_of(spec, inputs)),
        "record": record.model_dump(mode="json"),
    }


def carry_in(folder, sweep):
    """Add the records in `folder` to the sweep, and say how many were new."""
    store = Store(sweep)
    store.header()  # a mistyped name must not start a sweep
    with driving(store):
        return merge(Store(folder / STORE), store)


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    ways = parser.add_subparsers(dest="way", required=True)
    out, back = ways.add_parser("out"), ways.add_parser("in")
    for way in (out, back):
        way.add_argument("folder", type=Path)
    out.add_argument("keys", nargs="+", metavar="KEY=VALUE")
    back.add_argument("sweep", type=Path, help="the sweep's folder: <out>/<name>")
    arguments = parser.parse_args(argv)
    try:
        if arguments.way == "in":
            print(f"Took in {carry_in(arguments.folder, arguments.sweep)} new record(s).")
        else:
            store, count = carry_out(arguments.folder.absolute(), arguments.keys)
            listed = f"{count} run(s), listed in {arguments.folder}" if count else "no run"
            print(f"{store.folder} lacks {listed}.")
    except (InputError, SweepError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
