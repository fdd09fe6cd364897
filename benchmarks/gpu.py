"""Check every method on the GPU against the CPU, and time it, with `clmodels` alone and no data.

    python -m benchmarks.gpu [--seconds 540] [--workers 1 4]

1. Each method trains three tiny tasks. Its weights must end near the CPU's, repeat exactly under
   `deterministic`, and be the same with a CUDA graph.
2. Whole EWC trials under `thesis`, on noise with the shapes of c10-k-2, one seed each, with several
   processes on the card. The baseline is the plain PyTorch loop.
3. A step of each method under `thesis`, plain and as a graph.

What the deadline cuts off is printed as not measured. The status is 1 unless every check passes.
"""

import argparse
import multiprocessing
import sys
import time
import traceback
from functools import cache
from statistics import median

import torch

import clmodels
from benchmarks.common import add_protocol_fields, clock, hardware, noise_tasks, with_fields
from benchmarks.peers import FEW_STEPS, build
from benchmarks.steps import second_task, seconds_a_step
from clmodels import Acceleration
from clmodels.methods import make_method, method_names
from clmodels.speed.acceleration import PLAIN
from clmodels.speed.cuda_graph import CHECKED_STEPS
from clmodels.speed.devices import pick_device
from clmodels.testing import TOY
from clmodels.testing.toy import toy_run
from clmodels.training.fast_steps import can_capture

#: How far from the CPU's weights a method may end, as a share of their distance from vanilla's.
#: For vanilla it is a share of their distance from the start.
TOLERANCE = 0.1
SMALL = TOY.replace(learning_rate=1e-3)
#: Less pre-training, and more of the methods whose defaults barely show in so few steps.
STRENGTHS = {"pre-us": 3, "pre-s-v1": 3, "pre-s-v2": 3, "gdumb": 2}
STRENGTHS |= {"ewc": 1e4, "online-ewc": 1e4, "mas": 100, "lwf": 10, "aux-us": 1e3}
#: None is the plain PyTorch loop.
WAYS = {
    "tf32, graph": Acceleration("tf32", cuda_graph=True),
    "plain PyTorch": None,
    "tf32-conv": Acceleration(),
    "float32": PLAIN,
    "bf16, graph": Acceleration("bf16", cuda_graph=True),
    "tf32-conv, graph": Acceleration(cuda_graph=True),
    "tf32": Acceleration("tf32"),
}
NOT_MEASURED = "not measured: out of time"


def trained(name, device, acceleration=PLAIN):
    options = {f"{name}.strength": STRENGTHS[name]} if name in STRENGTHS else {}
    method = make_method(name, options, SMALL)
    probes = clmodels.Probes(every=4, drift=True, units=True)
    run = toy_run(method, SMALL, device=device, acceleration=acceleration, probes=probes)
    run.finish()
    return run


def weights(run):
    return run.network.weights.vector.cpu()


@cache
def yardstick(protocol, of_vanilla):
    run = toy_run(make_method("vanilla", {}, protocol), protocol)
    if not of_vanilla:
        run.finish()
    return weights(run)


def check(name, device):
    """A line of the table, and whether all is well."""
    run = trained(name, "cpu")
    on_cpu = weights(run)
    scale = torch.dist(on_cpu, yardstick(run.protocol, name == "vanilla"))
    off = {
        precision: torch.dist(weights(trained(name, device, Acceleration(precision))), on_cpu)
        / scale
        for precision in ("float32", "tf32-conv", "tf32", "bf16")
    }
    once, again, graphed = (
        trained(name, device, Acceleration("float32", graph, deterministic=True))
        for graph in (False, False, True)
    )
    faults = []
    if not off["float32"] <= TOLERANCE:
        faults.append("far from the CPU")
    if not torch.equal(weights(once), weights(again)):
        faults.append("does not repeat")
    if graphed.graph_fault:
        faults.append(f"the graph was given up: {graphed.graph_fault}")
    elif not torch.dist(weights(graphed), weights(once)) <= TOLERANCE * scale:
        faults.append("the graph ends elsewhere")
    captured = graphed.acceleration.cuda_graph and can_capture(graphed.method.parts, SMALL)
    graph = "equal" if torch.equal(weights(graphed), weights(once)) else "unequal"
    shares = "".join(f"{share:10.1e}" for share in off.values())
    verdict = f"FAILED: {'; '.join(faults)}" if faults else "ok"
    return f"{shares}  {graph if captured else 'unused':8} {verdict}", not faults


def check_methods(names, device, deadline):
    print(f"\nDistance from the CPU's weights, over the method's effect (at most {TOLERANCE})")
    print(f"{'method':20}{'float32':>10}{'tf32-conv':>10}{'tf32':>10}{'bf16':>10}  graph")
    passed = True
    for name in names:
        line, well = NOT_MEASURED, False
        if time.time() < deadline:
            try:
                line, well = check(name, device)
            except Exception:
                line = f"FAILED:\n{traceback.format_exc()}"
        print(f"{name:20}{line}", flush=True)
        passed &= well
    return passed


def _join(barrier):
    global _barrier
    _barrier = barrier
    torch.set_num_threads(1)


def train_trials(protocol, device, acceleration, window):
    """Whole trials for at least `window` seconds: how many, in what time, and any graph's fault."""
    tasks, name = noise_tasks(protocol), "ours" if acceleration else "plain"
    build(name, tasks[:1], protocol, device, acceleration).learn(0, FEW_STEPS)
    _barrier.wait()
    started, trials, fault = clock(device), 0, None
    while not trials or clock(device) - started < window:
        learner = build(name, tasks, protocol, device, acceleration)
        for number in range(len(tasks)):
            learner.learn(number, protocol.steps)
        trials += 1
        fault = fault or (acceleration and learner.run.graph_fault)
    return trials, clock(device) - started, fault


def time_trials(protocol, device, arguments, deadline):
    print(f"\nEWC trials an hour under {protocol.name}, one seed each")
    spawn, passed = multiprocessing.get_context("spawn"), True
    for place, workers in enumerate(arguments.workers):
        # Each count gets its share of the time, so that a slow one can't crowd out the rest.
        until = time.time() + (deadline - time.time()) / (len(arguments.workers) - place)
        # A pool rather than an executor, because leaving it ends its processes.
        with spawn.Pool(workers, _join, [spawn.Barrier(workers)]) as pool:
            for way in arguments.ways:
                line = NOT_MEASURED
                work = [(protocol, device, WAYS[way], arguments.window)] * workers
                try:
                    if time.time() < until:
                        found = pool.starmap_async(train_trials, work, 1).get(until - time.time())
                        trials, seconds, faults = zip(*found, strict=True)
                        line = f"{3600 * sum(trials) / max(seconds):8.0f}"
                        line += f"  ({sum(trials)} in {max(seconds):.1f} s)"
                        if fault := next(filter(None, faults), None):
                            line, passed = f"{line} FAILED: the graph was given up: {fault}", False
                except multiprocessing.TimeoutError:
                    pass
                except Exception:
                    line, passed = f"FAILED:\n{traceback.format_exc()}", False
                print(f"{workers:2} at once, {way:18}{line}", flush=True)
    return passed


def time_steps(names, protocol, device, steps, deadline):
    ways = {way: WAYS[way] for way in ("tf32-conv", "tf32-conv, graph", "bf16, graph")}
    print(f"\nMilliseconds per step of a second task under {protocol.name}")
    print(f"{'method':20}" + "".join(f"{way:>18}" for way in ways))
    for name in names:
        cells = []
        for acceleration in ways.values() if time.time() < deadline else ():
            loop = second_task(name, protocol, CHECKED_STEPS + 3 * steps, device, acceleration)
            seconds_a_step(loop, CHECKED_STEPS, device, acceleration)
            rounds = [seconds_a_step(loop, steps, device, acceleration) for _ in range(3)]
            cells.append(f"{1000 * median(rounds):18.2f}")
        print(f"{name:20}{''.join(cells) or NOT_MEASURED}", flush=True)


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--seconds", type=float, default=540, help="until the deadline")
    parser.add_argument("--methods", nargs="*", default=method_names())
    parser.add_argument("--workers", nargs="*", type=int, default=[1, 4], help="trials a card")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--window", type=float, default=10, help="least seconds of trials a row")
    parser.add_argument("--steps", type=int, default=30, help="in each of a step's three timings")
    add_protocol_fields(parser)
    arguments = parser.parse_args(argv)
    deadline = time.time() + arguments.seconds
    try:
        device = pick_device(arguments.device)
        protocol = with_fields(clmodels.get_protocol("thesis"), arguments)
    except clmodels.InputError as error:
        parser.error(str(error))

    torch.set_num_threads(1)
    print(hardware(device))
    passed = check_methods(arguments.methods, device, deadline)
    passed &= time_trials(protocol, device, arguments, deadline - 0.2 * (deadline - time.time()))
    time_steps(arguments.methods, protocol, device, arguments.steps, deadline)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
