"""What the splits mean for a sweep."""

import shutil

import pytest
import torch

import sweep
from clmodels import InputError, Network, get_protocol
from clmodels.data import splits
from clmodels.files import tensorfile
from sweep.report import write_report
from sweep.worker.models import load_weights, weights_of
from sweep.worker.training import Worker
from tests.clmodels.data.samples import samples, write, write_folder, write_split_folders
from tests.sweep.in_process import launch, plan

KEYS = (
    *("protocol=quick", "protocol.network=mlp", "protocol.mlp=4", "protocol.image_size=8"),
    *("protocol.steps=2", "protocol.train_images=all", "methods=vanilla", "seeds=1", "confirm=1"),
    "name=s",
)


@pytest.fixture
def with_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_split_folders(tmp_path / "pets")
    shutil.copy("pets/train/ant/3.png", "pets/test/ant/copy.png")
    write(tmp_path / "pets.yaml", "source: pets\nclasses_per_task: 2")
    return "seq=pets.yaml"


def test_what_was_left_out_is_in_the_report(with_a_copy, tmp_path):
    write_report(launch(with_a_copy, *KEYS).results)
    page = (tmp_path / "runs/s/report/index.html").read_text()
    assert "pets/train/ant/3.png is the same as pets/test/ant/copy.png" in page


def test_a_sweep_that_trained_on_copies_gives_its_model_and_is_not_extended(
    with_a_copy, monkeypatch, caplog
):
    with monkeypatch.context() as released:
        released.setattr(splits.Splits, "_drop_copies", lambda *_: None)
        launch(with_a_copy, *KEYS, trainer=Worker)
    with pytest.raises(InputError, match=r"the data of pets differ \(train\)"):
        plan(with_a_copy, *KEYS)
    assert sweep.load("runs/s").model("vanilla").classes == [["ant", "bee"], ["cat", "dog"]]
    assert "will not have the accuracy in the sweep's tables" in caplog.text


@pytest.mark.slow
def test_the_search_leaves_out_the_task_that_validates(tmp_path):
    for session in range(4):
        write_folder(tmp_path / f"pets/s{session}", samples(session, count=3))
    text = "source: pets\nlevels: session/class\nsessions_per_task: 1\ntest_sessions: s0"
    seq = write(tmp_path / "pets.yaml", text)
    launched = launch(f"seq={seq}", f"out={tmp_path}", *KEYS, trainer=Worker)
    tasks = {
        (run.spec.phase, split): len(scores.accuracy[-1])
        for run in launched.results.runs.values()
        for split, scores in run.outcome.scores.items()
    }
    assert tasks == {("search", "validation"): 2, ("confirm", "test"): 3}
    assert launch(f"seq={seq}", f"out={tmp_path}", *KEYS).trained == []
    write_report(launched.results)


def test_kept_weights_are_on_the_cpu_and_a_damaged_file_is_refused(tmp_path):
    class OnGpu(torch.Tensor):
        def cpu(self):
            return self.as_subclass(torch.Tensor)

    network = Network(get_protocol("quick"), seed=0)
    network.task_statistics = [[each.as_subclass(OnGpu) for each in network.statistics()]]
    whole = tensorfile.to_bytes(weights := weights_of(network))
    assert {type(each) for each in weights.values()} == {torch.Tensor}
    file = write(tmp_path / "kept.pt", whole[:20_000] + bytes(4096) + whole[24_096:])
    with pytest.raises(InputError, match="is damaged"):
        load_weights(network, file)
