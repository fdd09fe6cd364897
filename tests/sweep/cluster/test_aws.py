"""A real `ray up cluster.yaml`, against a mock of AWS in the same closed network.

The tests are steps, so they run in order, in one process. The worker's GPU is only declared.
"""

import shutil

import pytest

from sweep.store.records import RunRecord
from tests.sweep.cluster import study
from tests.sweep.cluster.aws import HEADS_IMAGE, Aws
from tests.sweep.cluster.machines import wait_for
from tests.sweep.cluster.study import begun, figures, hold, records, release

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("step")]

LAUNCH = f"python -m sweep.launch {study.ARGUMENTS} max_concurrent=2 name=spot"
#: Runs take their share of the declared GPU, but would fail if they tried to use it.
ON_THE_CPU = "device=cpu gpus_per_trial=0.25"


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    with Aws(tmp_path_factory.mktemp("aws")) as aws:
        aws.install()
        yield aws


def states(aws):
    return [(item["InstanceType"], item["State"]["Name"]) for item in aws.instances()]


def test_the_cloud_is_asked_only_about_a_cluster_that_is_named(aws):
    assert "There is no sweep" in aws.run("python -m sweep.status", status=2).stderr
    assert aws.calls == 0
    assert "is not up" in aws.run("python -m sweep.status cluster=cluster.yaml", status=2).stderr
    assert aws.calls == 2  # for its head, and for the account that would have its bucket


def test_ray_up_starts_a_head_that_only_ssh_can_reach(aws):
    assert "The private bucket s3://clsweep-" in aws.ray_up().output
    [head] = aws.instances()
    [group] = [
        group
        for group in aws.ec2("describe_security_groups")["SecurityGroups"]
        if group["GroupId"] in {used["GroupId"] for used in head["SecurityGroups"]}
    ]
    from_outside = [rule for rule in group["IpPermissions"] if rule["IpRanges"]]
    assert [(rule["FromPort"], rule["ToPort"]) for rule in from_outside] == [(22, 22)]


def test_a_launch_grows_a_spot_worker_from_zero_and_packs_its_gpu(aws):
    study.write_study(aws.checkout)
    assert "protocol=thesis" in aws.run(f"{LAUNCH} dry_run=true").stdout  # the file promises GPUs
    [worker] = aws.workers
    hold([worker], task=1)
    launch = aws.start(f"{LAUNCH} {ON_THE_CPU} keep_models=true")
    wait_for(
        lambda: launch.still_running() and [task for _, task in begun(worker)].count(1) == 2,
        "two runs at once on the worker",
    )
    release([worker], task=1)
    launch.wait()

    assert {run.environment["gpu_share"] for run in records(aws.runs / "spot", RunRecord)} == {0.25}
    _, spot = aws.instances()
    assert (spot["InstanceLifecycle"], spot["ImageId"]) == ("spot", HEADS_IMAGE)


def test_the_idle_worker_is_terminated(aws):
    wait_for(lambda: not aws.workers[0].has_process("raylet"), "the worker to leave")
    wait_for(lambda: states(aws)[1] == ("g6.xlarge", "terminated"), "its instance to end")
    assert states(aws)[0] == ("m6i.xlarge", "running")
    assert "DENIED" not in aws.moto.stderr  # the head's role had every right that Ray used


def test_a_head_that_replaces_an_edited_one_has_its_results_and_trains_nothing_again(aws):
    before = figures(aws.runs / "spot")
    shutil.rmtree(aws.runs)
    file = aws.checkout / aws.file
    file.write_text(file.read_text().replace("m6i.xlarge", "m6i.large"))
    aws.ray_up()
    aws.head.power_off()
    assert not aws.run(f"{LAUNCH} {ON_THE_CPU}").stderr.count("bucket")

    assert figures(aws.runs / "spot") == before
    assert {path.stem for path in (aws.runs / "spot/models").iterdir()} >= before.keys()
    assert [state for _, state in states(aws)] == ["terminated", "terminated", "running"]


def test_down_works_from_a_laptop_that_knows_only_the_file_and_the_key(aws):
    aws.laptop.run("rm -r /tmp/ray* .local/state/clsweep")
    shutil.rmtree(aws.runs)
    aws.run("python -m sweep.stop down=true cluster=cluster.yaml")
    assert len(figures(aws.runs / "spot")) == 11
    assert {state for _, state in states(aws)} == {"terminated"}

    aws.machines["next-head"].power_off()
    calls = aws.calls
    assert "spot: finished" in aws.run("python -m sweep.status").stdout
    assert aws.calls == calls
