"""What travels between the laptop and the head, and what happens when it can't."""

import json
import shutil
from pathlib import Path, PurePosixPath

import pytest

import clmodels
from clmodels.data import load_sequence
from clmodels.errors import InputError
from clmodels.pretrained.files import hash_of
from sweep.cluster import agent, copy_results, find_cluster, unfinished_elsewhere
from sweep.cluster.config import ClusterConfig
from sweep.cluster.head import Head
from sweep.cluster.jobs import RayJob, latest_by_sweep
from sweep.cluster.known import KnownCluster, known_clusters
from sweep.cluster.shipping import check_versions, ship
from sweep.cluster.transfer import Transfer
from sweep.cluster.unfinished import ClusterLaunch, note_cluster_launch
from sweep.errors import SweepError
from sweep.plan.job import Backbone, Job
from sweep.store.folder import Store
from sweep.store.records import LaunchRecord
from tests.sweep.cluster.lab import ROOT
from tests.sweep.cluster.nearby import NAME, config, fill, trials
from tests.sweep.cluster.study import records

pytestmark = pytest.mark.skipif(not shutil.which("rsync"), reason="Install rsync.")

LAB = config("cluster-lab.yaml")


@pytest.fixture
def head(laptop, monkeypatch):
    monkeypatch.setattr("sweep.cluster.cluster.POLL_SECONDS", 0)
    return laptop.ray_up(LAB)


@pytest.fixture
def ssh(head):
    return Head(KnownCluster(ClusterConfig(LAB), head.home.name))


@pytest.fixture
def cluster(head):
    return find_cluster("auto")


@pytest.fixture
def torn_down(monkeypatch):
    calls = []
    monkeypatch.setattr("sweep.cluster.cluster.tear_down", calls.append)
    return calls


def test_a_shipped_job_has_the_code_and_the_images_and_no_path_of_the_laptop(job, head, ssh):
    ship(ssh, PurePosixPath(head.home / "clsweep"), "one", job, ({"CPU": 4, "count": 2},))
    folder = head.home / "clsweep/jobs/one"
    there = Job.model_validate_json((folder / "job.json").read_bytes())
    assert there.folder == head.runs / NAME
    assert there.where.node_types == ({"CPU": 4, "count": 2},)
    assert (there.header, there.studies, there.launch) == (job.header, job.studies, job.launch)

    source = there.sources["noise"]
    assert all(Path(path).is_relative_to(head.home) for path in (source.seq, source.data))
    assert load_sequence(source.seq, source.data).fingerprint() == job.sequences[0].fingerprint
    here = Path(clmodels.__file__).with_name("api.py")
    assert (folder / "code/clmodels/api.py").read_bytes() == here.read_bytes()
    assert (folder / "code/sweep/driver/drive.py").is_file()
    assert not list(folder.rglob("__pycache__"))


def test_a_pretrained_model_travels_with_its_job(job, head, ssh, tmp_path):
    (tmp_path / "blob").write_bytes(b"weights")
    (link := tmp_path / "model.safetensors").symlink_to("blob")  # as in Hugging Face's cache
    files = {link.name: link}
    backbone = Backbone(hash=hash_of(files), files=files, runs_need_it=True)
    with_model = job.replace(backbone=backbone)
    ship(ssh, PurePosixPath(head.home / "clsweep"), "one", with_model, ())
    (tmp_path / "blob").unlink()
    there = Job.model_validate_json((head.home / "clsweep/jobs/one/job.json").read_bytes())
    assert there.backbone.read()[link.name].tobytes() == b"weights"


def test_another_ray_is_refused_and_another_pytorch_is_mentioned(caplog):
    here = agent.installed_versions()
    check_versions(here)
    assert not caplog.messages
    check_versions(here | {"PyTorch": "1.0.0"})
    assert "The cluster has PyTorch 1.0.0" in caplog.text
    with pytest.raises(InputError, match=r"The cluster has Ray 2\.0\.0"):
        check_versions(here | {"Ray": "2.0.0"})


def test_the_two_stores_become_their_union(job, head, ssh, out):
    fill(job.folder, job, [0, 1])
    fill(head.runs / NAME, job, [1, 2])
    (job.folder / "notes.txt").write_text("mine")
    (head.runs / NAME / "trials/.half.json.partial").write_text("{")
    transfer = Transfer(ssh, out)
    transfer.pull(NAME, other_files=False)
    transfer.push(NAME)
    assert trials(job.folder) == trials(head.runs / NAME) == [0, 1, 2]
    assert not (head.runs / NAME / "notes.txt").exists()
    assert not list(out.rglob("*.partial"))

    fill(head.runs / NAME, job, [3])
    transfer.pull(NAME, other_files=False)
    assert trials(job.folder) == [0, 1, 2, 3]


def test_a_record_that_is_damaged_on_the_head_is_mended_from_the_laptop(job, head, ssh, out):
    fill(job.folder, job, [0])
    fill(head.runs / NAME, job, [0])
    next((head.runs / NAME / "trials").iterdir()).write_text("{")
    transfer = Transfer(ssh, out)
    transfer.pull(NAME, other_files=False)
    transfer.push(NAME)
    assert trials(job.folder) == trials(head.runs / NAME) == [0]


def test_a_store_that_is_deleted_while_the_ui_follows_comes_back_whole(job, head, cluster, out):
    fill(head.runs / NAME, job, [0])
    cluster.pull(out)
    shutil.rmtree(job.folder)
    fill(head.runs / NAME, job, [1])
    cluster.pull(out)
    assert job.store.exists()
    assert trials(job.folder) == [0, 1]


def test_unlike_sweeps_of_one_name_are_not_mixed(job, head, cluster, out, caplog):
    fill(job.folder, job, [0])
    fill(head.runs / NAME, job, [1], seeds=7)
    fill(head.runs / "other", job, [2])
    with pytest.raises(
        InputError, match=r"can't be merged .* seeds was auto \(6\) and is now auto \(7\)"
    ):
        cluster.pull(out, NAME)
    cluster.pull(out)
    assert "can't be merged" in caplog.text
    assert (trials(job.folder), trials(out / "other")) == ([0], [2])


def test_attaching_relays_the_log_and_brings_results_as_they_come(job, head, cluster, capsys):
    driver, seen = RayJob.of(job), []
    log = head.home / "clsweep/jobs" / driver.id / "log"
    log.parent.mkdir(parents=True)
    log.write_text("Warning: one\nWarn")
    fill(head.runs / NAME, job, [0])
    fill(job.folder, job, [5])
    head.set_job(driver, "RUNNING")

    def watch():
        seen.append(trials(job.folder))
        assert unfinished_elsewhere(job.folder.parent, "noise") == [NAME]
        fill(head.runs / NAME, job, [1])
        log.write_text("Warning: one\nWarning: two\n")
        head.set_job(driver, "FAILED", 1)

    assert cluster.run(job, watch) == 1
    assert seen == [[0, 5], [0, 1, 5]]
    assert trials(head.runs / NAME) == [0, 1, 5]
    assert capsys.readouterr().err == "Warning: one\nWarning: two\n"

    head.set_job(driver, "SUCCEEDED", 0)
    cluster.pull(job.folder.parent)
    assert unfinished_elsewhere(job.folder.parent, "noise") == []


def test_attaching_with_other_settings_says_that_they_do_not_count(job, head, cluster, caplog):
    driver = RayJob.of(job)
    driver.labels["arguments"] = json.dumps([*job.arguments, "trials=99"])
    head.set_job(driver, "RUNNING")
    assert cluster.run(job, lambda: head.set_job(driver, "SUCCEEDED", 0)) == 0
    assert "Attaching to the sweep as it was launched" in caplog.text
    assert "trials=99" in caplog.text


@pytest.mark.parametrize("cause", ["out of memory", "Ray was stopped"])
def test_the_drivers_death_is_told_once_its_results_are_copied(job, head, cluster, cause):
    driver = RayJob.of(job)
    head.set_job(driver, "RUNNING")

    def die():
        fill(head.runs / NAME, job, [0])
        head.set_job(driver, "FAILED", -9, cause)
        head.has_ray = cause != "Ray was stopped"

    with pytest.raises(SweepError, match=f"has died .{cause}.* the same command resumes"):
        cluster.run(job, die)
    assert trials(job.folder) == [0]


def test_a_head_that_stays_away_ends_the_launch_with_the_way_back(job, head, cluster):
    head.set_job(RayJob.of(job), "RUNNING")
    with pytest.raises(SweepError, match=r"Lost the connection.*The same command attaches again"):
        cluster.run(job, lambda: shutil.rmtree(head.home))


def test_a_sweep_whose_last_results_outlived_its_cluster_is_not_called_unfinished(out):
    store = Store(shutil.copytree(ROOT / "tests/released/format-2", out / "old"))
    launched = max(launch.created for launch in records(store.folder, LaunchRecord))
    note_cluster_launch(store, ClusterLaunch(sequence="any", launched=launched))
    assert unfinished_elsewhere(out, "any") == []
    shutil.rmtree(store.folder / "runs")
    assert unfinished_elsewhere(out, "any") == ["old"]


def test_of_two_launches_at_once_the_one_that_runs_counts(job):
    labels = RayJob.of(job).labels
    old, first, second = (RayJob(id, labels, running=id == "b") for id in "abc")
    assert latest_by_sweep([old, first, second, RayJob("foreign", {})]) == {NAME: first}


def test_down_brings_all_sweeps_and_their_models_first(job, head, cluster, out, torn_down):
    for name in (NAME, "other"):
        fill(head.runs / name, job, [0])
    (head.runs / NAME / "models").mkdir()
    (head.runs / NAME / "models/a.pt").write_bytes(b"right")
    cluster.pull(out)
    model = job.folder / "models/a.pt"
    model.write_bytes(b"wrong")
    shutil.copystat(head.runs / NAME / "models/a.pt", model)  # only its content tells
    next((out / "other/trials").iterdir()).write_text("{")

    cluster.down(out)
    assert model.read_bytes() == b"right"
    assert trials(job.folder) == trials(out / "other") == [0]
    assert len(torn_down) == 1
    assert find_cluster("auto") is None


@pytest.mark.parametrize("obstacle", ["unlike sweep", "unwritable out", "foreign job"])
def test_the_cluster_stays_up_unless_all_is_safe(job, head, cluster, out, torn_down, obstacle):
    fill(head.runs / NAME, job, [0])
    if obstacle == "unlike sweep":
        fill(job.folder, job, [], seeds=7)
    elif obstacle == "unwritable out":
        out.write_text("a file")
    else:
        head.set_job(RayJob("someone-elses", {}), "RUNNING")
    with pytest.raises((InputError, SweepError), match=r"still up|stays up"):
        cluster.down(out)
    assert not torn_down
    assert find_cluster("auto")


@pytest.mark.parametrize("ending", ["ray down", "down=true"])
def test_a_lab_that_is_down_leaves_its_results_in_each_out(job, head, cluster, torn_down, ending):
    head.set_job(RayJob.of(job), "RUNNING")

    def leave():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cluster.run(job, leave)
    fill(head.runs / NAME, job, [0])
    head.has_ray = False
    elsewhere = job.folder.parent.with_name("elsewhere")
    if ending == "ray down":
        assert copy_results("auto", elsewhere) is None
    else:
        cluster.down(elsewhere)
    assert trials(job.folder) == trials(elsewhere / NAME) == [0]
    assert not any(known.host for known in known_clusters())
