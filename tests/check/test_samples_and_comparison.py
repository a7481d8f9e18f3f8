import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2sm.check.comparison import Tolerance, compare, jitter, spread_of
from k2sm.check.inputs.samples import InputSpec, Recipe, generate

distributions = st.sampled_from(["unit", "normal", "pixel"])
seeds = st.integers(0, 2**32 - 1)


@given(st.sampled_from(["float32", "int32", "int64", "uint8"]), st.integers(1, 10**9), distributions, seeds)
def test_token_ids_are_in_range_and_padded(dtype, size, distribution, seed):
    spec = InputSpec("tokens", dtype, [None, None], vocabulary_size=size)
    (ids,) = generate([spec], Recipe(distribution, 4, [9], [seed, 0]))
    assert (ids.dtype, ids.shape) == (dtype, (4, 9))
    assert (ids == np.round(ids)).all()
    assert 0 <= ids.min() <= int(ids.max()) < size
    assert ids[1, 0 if distribution == "normal" else -1] == 0


def test_recipes_give_the_values_that_stored_records_rely_on():
    specs = [
        InputSpec("real", "float32", [None, 1]),
        InputSpec("tokens", "int32", [None, None], vocabulary_size=100),
        InputSpec("flags", "bool", [None, 3]),
        InputSpec("text", "string", [None], words=["a", "b"], is_sentence=True),
        InputSpec("keys", "int64", [None], words=[7, 9]),
    ]
    values = [array.tolist() for array in generate(specs, Recipe("pixel", 2, [3], [0, 1]))]
    assert values == [
        [[28.0], [106.0]],
        [[99, 13, 9], [19, 0, 0]],
        [[True, False, True], [True, False, True]],
        [b"k2sm zebra b zebra a b 42", b"k2sm zebra zebra b a zebra k2sm"],
        [10, 7],
    ]


@given(st.integers(-20, 20), st.floats(-100, 100), st.integers(2, 500), seeds)
def test_a_thousandth_of_the_spread_fails_and_rounding_passes_at_any_scale(exponent, offset, size, seed):
    random = np.random.RandomState(seed)
    expected = ((np.append(random.normal(size=size), [-1, 1]) + offset) * 10.0**exponent).astype("float32")
    assert compare(expected, jitter("float32", seed)(expected), Tolerance()).passed

    faulty = expected.copy()
    faulty[random.randint(size)] += 1e-3 * spread_of(expected.astype("float64"))
    assert not compare(expected, faulty, Tolerance()).passed


@pytest.mark.parametrize("tolerance", [Tolerance(), Tolerance(atol=1e9)])
def test_nan_and_shape_never_match(tolerance):
    nan, inf = np.float32([1, np.nan]), np.float32([1, np.inf])
    assert not compare(nan, nan, tolerance).passed
    assert not compare(inf, -inf, tolerance).passed
    assert not compare(np.ones((2, 1)), np.ones(2), tolerance).passed
    assert compare(inf, inf, tolerance).passed


def test_values_that_underflow_may_be_flushed_to_zero():
    assert compare(np.float32([1e-38, 9e-36]), np.float32([0, 9e-36]), Tolerance()).passed


def test_the_tolerance_follows_the_dtype():
    values = np.array([0.0, 1.0])
    assert compare(values.astype("float32"), values + 1e-6, Tolerance()).passed
    assert not compare(values, values + 1e-6, Tolerance()).passed
    assert not compare(np.arange(1000), np.arange(1000).clip(1), Tolerance()).passed
