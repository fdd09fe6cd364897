"""The try-out of a sweep's methods, and what follows from it. No card here is real."""

import time
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from clmodels import InputError
from clmodels.methods.ewc import EWC
from clmodels.speed import cuda_graph
from clmodels.testing.simulated_gpu import CountingGpu
from sweep.cli.preflight import refuse_too_large_for_cloud
from sweep.cluster.config import ClusterConfig
from sweep.plan.build import make_plan
from sweep.plan.cards import GIB, Fit, costliest_runs, fit_to_cards
from sweep.plan.job import worker_inputs
from sweep.plan.machines import Place
from sweep.plan.request import read_request
from sweep.worker import tryout
from sweep.worker.messages import CardReport, Tried
from tests.clmodels.speed.recording import Recording
from tests.commands import ROOT, TINY
from tests.sweep.in_process import plan

pytestmark = pytest.mark.usefixtures("here")

GPU_MACHINE = Place("a machine with a GPU", True, ({"CPU": 4, "GPU": 1},))


class CpuCard(tryout.Card):
    device, name, free, total, peak = "cpu", "CPU", GIB, GIB, 0
    measuring = nullcontext

    def __init__(self):
        pass


def job_of(*keys):
    given = dict(key.split("=") for key in (*TINY, "confirm=0", *keys))
    return plan(*map("=".join, given.items()), place=GPU_MACHINE)


def tried_on(card, *keys, **options):
    """Of the last method."""
    spec = costliest_runs(job := job_of(*keys))[-1]
    return tryout.try_out(worker_inputs(job), [spec], card, **options).tried[spec.study]


def test_a_method_is_tried_at_the_costly_end_of_its_ranges(here):
    (here / "space.yaml").write_text("er: {replay_batch: {low: 4, high: 64}}")
    specs = costliest_runs(job_of("methods=er,ewc,replay,pre-s-v1", "space=space.yaml"))
    setting = {key: value for spec in specs for key, value in spec.setting.items()}
    expected = {"er.replay_batch": 64, "ewc.fisher": "exact", "ewc.strength": 1000}
    expected |= {"replay.interval": 1, "replay.steps": 5, "pre-s-v1.strength": 1}
    assert {key: setting[key] for key in expected} == expected


@pytest.mark.slow
def test_the_count_follows_the_live_tensors_and_keeps_no_attention_matrix():
    gpu = CountingGpu(room=10**6)
    with gpu.counting():
        for _ in range(3):
            assert torch.empty(1000, device="meta").view(10, 100).shape == (10, 100)
        assert gpu.peak == 4000
        tokens = torch.empty(1, 1, 1000, 8, device="meta", requires_grad=True)
        F.scaled_dot_product_attention(tokens, tokens, tokens).sum().backward()
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(1000, 1000, device="meta")


@pytest.mark.slow
def test_a_replayed_batch_counts_and_can_fill_a_card():
    keys = "protocol.batch_size=100", "protocol.train_images=50", "protocol.image_size=32"
    card = tryout.CountedCard("card", GIB)
    alone, replaying = (tried_on(card, f"methods={name}", *keys) for name in ("vanilla", "derpp"))
    assert (alone.fault, replaying.fault) == (None, None)
    assert (alone.can_capture, replaying.can_capture) == (True, False)
    assert replaying.peak_bytes > 1.3 * alone.peak_bytes
    assert replaying.image_bytes > alone.image_bytes
    small = tryout.CountedCard("card", alone.peak_bytes)
    assert tried_on(small, "methods=derpp", *keys).out_of_memory


@pytest.mark.parametrize(("task", "fault"), [(0, "it took too long"), (1, None)])
def test_a_method_is_cut_off_but_its_steps_in_the_second_task_suffice(task, fault, monkeypatch):
    after_task = EWC.after_task

    def endless(method, lesson):
        if lesson.task == task:
            tryout.signal.setitimer(tryout.signal.ITIMER_REAL, 0.01)
            time.sleep(60)
        after_task(method, lesson)

    monkeypatch.setattr(EWC, "after_task", endless)
    tried = tried_on(CpuCard(), "methods=ewc")
    assert (tried.fault, tried.took_steps) == (fault, not fault)


@pytest.mark.filterwarnings("ignore:The CUDA graph")
@pytest.mark.parametrize("faithful", [True, False])
def test_only_a_graph_that_equals_the_plain_step_has_a_speedup(faithful, monkeypatch):
    def capture(step, _device):
        with Recording() as recording:
            step()
        return recording.replay if faithful else lambda: None

    monkeypatch.setattr(cuda_graph, "capture", capture)
    monkeypatch.setattr(tryout, "TIMED_SECONDS", 0)
    tried = tried_on(CpuCard(), "methods=l2", graphs=True)
    assert (tried.graph_speedup > 0, tried.fault is None) == (faithful, faithful)


def answering(plain, graphs=({},), free=22):
    """For each kind of card, what each method finds there. The others need little."""

    def try_out(specs, compares):
        usual = Tried(can_capture=True, graph_speedup=2)
        return [
            CardReport(
                "L4", 22 * GIB, free * GIB, {s.study: of.get(s.method, usual) for s in specs}
            )
            for of in (graphs if compares else plain)
        ]

    return try_out


@pytest.mark.parametrize(
    ("found", "free", "share"),
    [
        (Tried(GIB), 22, 0.125),
        (Tried(GIB, image_bytes=2 * GIB), 22, 0.25),
        (Tried(GIB), 4, 0.5),
        (Tried(10 * GIB), 22, 1),
        (Tried(fault="KeyError"), 22, 0.25),
        (Tried(fault="out of memory", out_of_memory=True), 5, 1),
    ],
)
def test_the_largest_method_on_any_kind_of_card_decides_the_share(found, free, share, caplog):
    try_out = answering([{}, {"er": found}], free=free)
    assert fit_to_cards(job_of("methods=l2,er"), try_out).share == share
    assert ("without a whole try-out of er" in caplog.text) == bool(found.fault)


def test_what_does_not_fit_on_an_idle_card_is_refused_with_the_ways_out():
    with pytest.raises(InputError, match="22 GiB of the L4 can't hold one run of er,") as refusal:
        fit_to_cards(job_of("methods=l2,er"), answering([{"er": Tried(out_of_memory=True)}]))
    for way in ("protocol.batch_size", "precision=bf16", "replay_batch", "methods="):
        assert way in str(refusal.value)


def test_the_graph_is_used_where_it_is_faster_on_every_card_and_costs_no_run():
    job = job_of("methods=l2,ewc,lwf,er")
    slower, larger = Tried(graph_speedup=1), Tried(5 * GIB, graph_speedup=2)
    try_out = answering([{"er": Tried()}, {}], [{"ewc": slower}, {"lwf": larger}])
    fit = fit_to_cards(job, try_out)
    inputs = replace(worker_inputs(job), graphed=fit.graphed)
    graphed = [
        each.method for each in costliest_runs(job) if inputs.acceleration_of(each).cuda_graph
    ]
    assert graphed == ["vanilla", "l2"]
    assert not fit_to_cards(job_of("methods=l2", "cuda_graph=false"), try_out).graphed


def test_without_an_answer_the_sweep_has_four_runs_to_a_card_and_no_graph():
    job = job_of("methods=l2")
    assert fit_to_cards(job, answering([])) == Fit(0.25)
    assert not fit_to_cards(job, answering([{}, {}], graphs=[{}])).graphed


def test_a_cloud_files_card_is_known_and_a_labs_is_not():
    assert ClusterConfig.read(ROOT / "cluster.yaml").smallest_card == ("L4", 22.5 * GIB)
    assert ClusterConfig.read(ROOT / "cluster-lab.yaml").smallest_card is None


@pytest.mark.slow
def test_what_a_clouds_card_cannot_hold_is_refused_on_the_laptop():
    place = replace(GPU_MACHINE, card=("toy card", 10**5))
    planned = make_plan(read_request([*TINY, "methods=l2"]), place)
    with pytest.raises(InputError, match="toy card can't hold one run of l2, the reference"):
        refuse_too_large_for_cloud(planned, place)
