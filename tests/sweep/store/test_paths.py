from pathlib import Path

import pytest

from sweep.store.paths import with_short_paths
from tests.commands import ROOT

FOLDER = Path("/scratch/ann/my work/runs/s")


@pytest.mark.parametrize(
    ("text", "short"),
    [
        (f"See {FOLDER}/logs/a.txt, in {FOLDER}.", "See logs/a.txt, in .."),
        (f"{FOLDER}2/logs", "../../runs/s2/logs"),
        ("No file '/scratch/ann/my work/pets.csv'", "No file '../../pets.csv'"),
        ("network=/users/ann b/net.py:Net in /users/ann b", "network=~/net.py:Net in ~"),
        ("/home/ubuntu/data /Users/bo/data /root/data", "~/data ~/data ~/data"),
        ('File "/opt/ann/lib/python3.11/site-packages/torch/nn.py"', 'File "torch/nn.py"'),
        ('File "/users/ann b/env/lib/python3.12/json/decoder.py"', 'File "json/decoder.py"'),
        (f'File "{ROOT}/clmodels/model.py", line 3', 'File "clmodels/model.py", line 3'),
        ("/tmp/ray/session_1/files/mine.py:9: UserWarning", ".../mine.py:9: UserWarning"),
    ],
)
def test_a_path_is_shortened(text, short, monkeypatch):
    monkeypatch.setenv("HOME", "/users/ann b")
    assert with_short_paths(text, FOLDER) == short


@pytest.mark.parametrize("home", ["/", "/root"])
def test_other_text_stays(home, monkeypatch):
    monkeypatch.setenv("HOME", home)
    text = "ewc/3 a / b https://example.org/home/ann/a.py data/home/ann /rooted/x ~/a.py /data/x"
    assert with_short_paths(text, Path("/runs/s")) == text
