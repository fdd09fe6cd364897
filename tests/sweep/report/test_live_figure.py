"""A figure of the report as a matplotlib object."""

import io

import matplotlib
import numpy as np
import pytest
from PIL import Image

import sweep
from clmodels.errors import InputError


@pytest.mark.parametrize("name", ["pareto", "figures/accuracy"])
def test_it_is_the_figure_of_that_file(ordinary, tmp_path, name):
    figure = sweep.load(ordinary.store.folder).figure(name)
    figure.set_layout_engine("none")  # a second layout moves it by a few pixels
    figure.savefig(tmp_path / "live.png")
    paths = tmp_path / "live.png", ordinary.store.folder / f"report/{name}.png"
    live, written = (np.asarray(Image.open(path), dtype=float) for path in paths)
    assert np.abs(live - written).mean() < 1


def test_it_can_be_restyled_shown_and_saved_for_a_publisher(ordinary, tmp_path):
    before = dict(matplotlib.rcParams.copy())
    figure = sweep.load(str(ordinary.store.folder)).figure("accuracy")
    figure.set_size_inches(6, 3)
    figure.axes[0].set_title("Mine")
    figure.savefig(tmp_path / "mine.pdf")
    assert b"/Type3" not in (tmp_path / "mine.pdf").read_bytes()
    assert Image.open(io.BytesIO(figure._repr_png_())).size == (900, 450)
    assert dict(matplotlib.rcParams.copy()) == before


def test_an_unknown_name_lists_the_sweeps_figures(ordinary):
    with pytest.raises(InputError, match=r"no figure 'front'\. Choose from: pareto, accuracy, "):
        sweep.load(ordinary.store.folder).figure("front")
