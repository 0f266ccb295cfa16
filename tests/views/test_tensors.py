import math

import pytest

from hanglab.model.evidence import Worker
from hanglab.views.printed import printed_values
from support.scenes import Parsed, Scene


@pytest.mark.parametrize(
    ("stdout", "values"),
    [
        ("after: [1.0, -2.5e-03, 3]", (1.0, -0.0025, 3.0)),
        ("rank 1 after: [[1, 2], [3, 4]] on cpu", (1, 2, 3, 4)),
        ("after: tensor([[1., 2.],\n        [3., 4.]], dtype=torch.float64)", (1, 2, 3, 4)),
        ("after: [1.0]\nafter: [2.0]\n[3.0]", (2.0,)),
        ("before: [1.0] after: [-inf]", (-math.inf,)),
        ("after: []", ()),
        ("hereafter: [1.0]", None),
        ("after: ['a']", None),
        ("after: [1.0, 2.", None),
    ],
)
def test_printed_values(stdout, values):
    assert printed_values(Worker(rank=0, stdout=stdout), "after") == values


def printing(*outputs):
    scene = Scene(len(outputs))
    for worker, output in zip(scene.workers, outputs, strict=True):
        worker.stdout = output
    return scene.run


def test_the_plot_writes_out_every_value_in_the_pages_own_colour():
    view = printing("before: [1.5, nan]\nafter: [7.0, 8.0]", "before: []").tensors("before", "after")
    svg = view.html[view.html.index("<svg") : view.html.index("</svg>")]
    assert {"1.5", "nan", "7", "8", "empty", "before", "after"} <= set(Parsed(svg).text.split())
    assert "currentColor" in svg
    assert "<style" not in svg
    assert view.text.splitlines() == [
        "rank 0 before: [1.5, nan]",
        "rank 1 before: []",
        "rank 0 after: [7, 8]",
        "rank 1 after: not printed",
    ]


def test_many_ranks_with_equal_values_share_a_row_and_labels_are_found():
    run = printing("sum: [0.0]", *["sum: [nan]"] * 31)
    assert run.tensors().text.splitlines() == ["rank 0 sum: [0]", "ranks 1-31 sum: [nan]"]


def test_a_long_tensor_says_that_it_is_cut():
    assert "Only the first 16 values" in printing(f"x: {list(range(5000))}").tensors("x").text


def test_a_label_that_nobody_printed_lists_those_that_were():
    assert printing("before: [1.0]").tensors("befor").text.endswith("These labels were printed: before.")
