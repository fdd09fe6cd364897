"""The environment of a machine that has PyTorch and the usual scientific packages, and no more."""

import os
from pathlib import Path

from tests.commands import ROOT

BARE = {"PYTHONPATH": os.pathsep.join(map(str, [Path(__file__).parent / "bare_site", ROOT]))}
