import numpy
import pytest
from torch import arange, tensor, zeros

from hanglab.course.grading.compare import difference

NAN = float("nan")


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        (tensor([1.0, 2.00001]), tensor([1.0, 2.0])),
        (tensor([NAN]), tensor([NAN])),
        (tensor([1.0], requires_grad=True), tensor([1.0])),
        (tensor(2.5), 2.5),
        (numpy.int64(3), 3),
        (tensor([True]), True),
        (3, 3.0),
        ((1, "a", None), [1, "a", None]),
        ({"b": 2, "a": zeros(0)}, {"a": zeros(0), "b": 2}),
        (["anything", 1], [..., 1]),
    ],
)
def test_equal_enough(got, expected):
    assert difference(got, expected, 1e-4) is None


@pytest.mark.parametrize(
    ("got", "expected", "said"),
    [
        (tensor([1.0, 2.5]), tensor([1.0, 2.0]), "the result is [1, 2.5], but should be [1, 2]"),
        (tensor([NAN]), tensor([1.0]), "is [nan], but should be [1]"),
        (NAN, 1.0, "is nan, but should be 1"),
        (tensor([10**9 + 1]), tensor([10**9]), "is [1000000001]"),
        (10**9 + 1, 10**9, "is 1000000001"),
        (zeros(10), arange(10.0), "differs in 9 of 10 elements: at [1] it is 0, but should be 1"),
        (zeros(1), zeros(3), "has shape [1], but should have [3]"),
        (zeros(1).long(), zeros(1), "has dtype torch.int64"),
        (None, zeros(2), "is None, but should be a tensor"),
        (zeros(2), 0.0, "is [0, 0], but should be 0"),
        (numpy.zeros(2), 0, "but should be 0"),
        (zeros(1), None, "but should be None"),
        (tensor([1, 2]), [1, 2], "is a tensor, but should be a list: [1, 2]"),
        ([1], [1, 2], "has 1 items, but should have 2"),
        ({"a": 1}, {"b": 1}, "has the keys ['a'], but should have ['b']"),
        ({"a": [0, 1]}, {"a": [0, 2]}, "the result['a'][1] is 1, but should be 2"),
    ],
)
def test_a_difference_is_put_in_words(got, expected, said):
    assert said in difference(got, expected, 1e-4)
