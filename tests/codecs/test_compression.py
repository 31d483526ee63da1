import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from netsim.codecs import compressors
from netsim.errors import Diverged
from netsim.federation import Compression

ALL = [compressors()["float16"], compressors()["int8"], compressors(0.25)["top-k"]]
VECTORS = st.sampled_from([np.float32, np.float64]).flatmap(
    lambda dtype: arrays(dtype, st.integers(0, 600), elements={"allow_nan": False, "allow_infinity": False})
)
LARGEST = dict(zip(ALL, [65504, (2 - 2**-23) * 2**127, (2 - 2**-23) * 2**127], strict=True))


@pytest.mark.parametrize(
    ("name", "keep", "count", "size"),
    [
        ("float16", None, 1000, 2000),
        ("int8", None, 256, 256 + 4),
        ("int8", None, 1000, 1000 + 4 * 4),
        ("top-k", 0.07, 100, 7 * 8),
        ("top-k", 0.001, 10, 8),
        ("top-k", 1, 10, 80),
    ],
)
def test_sizes_count_scales_and_indices(name, keep, count, size):
    assert compressors(keep)[name].size(count) == size


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("codec", ALL)
@given(values=VECTORS)
def test_any_finite_vector_arrives_finite_with_its_type_or_is_refused_and_is_left_alone(codec, values):
    if np.abs(values).max(initial=0) > LARGEST[codec]:
        with pytest.raises(Diverged, match="which ends at"):
            codec.apply(values)
        values = values.clip(-LARGEST[codec], LARGEST[codec])
    values.flags.writeable = False
    arrived = codec.apply(values)
    assert (arrived.dtype, arrived.shape) == (values.dtype, values.shape)
    assert np.isfinite(arrived).all()
    assert not np.shares_memory(arrived, values)


def test_float16_rounds_to_eleven_bits():
    assert compressors()["float16"].apply(np.array([2049.0, -65504])).tolist() == [2048, -65504]


@pytest.mark.parametrize(("codec", "value"), list(zip(ALL, [-65505, 1e39, -1e39], strict=True)))
def test_no_codec_saturates(codec, value):
    with pytest.raises(Diverged, match="which ends at"):
        codec.apply(np.array([1.0, value]))


def test_int8_rounds_each_block_to_its_own_scale():
    values = np.zeros(3 * 256, np.float32)
    values[:3], values[256:259] = [-127, 1.4, 1.6], [1.27, 0.014, -0.016]
    expected = np.zeros_like(values)
    expected[:3], expected[256:259] = [-127, 1, 2], [1.27, 0.01, -0.02]
    np.testing.assert_allclose(compressors()["int8"].apply(values), expected, rtol=1e-6)


def test_top_k_keeps_the_largest_and_the_earliest_of_equals():
    assert compressors(0.5)["top-k"].apply(np.array([1.0, 2, -2, 2, -5, 0])).tolist() == [0, 2, -2, 0, -5, 0]


@pytest.mark.parametrize("codec", ALL)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_compression_does_not_hide_divergence(codec, bad):
    with pytest.raises(Diverged, match="not finite"):
        codec.apply(np.array([1.0, bad]))


@pytest.mark.parametrize(
    ("name", "keep", "message"),
    [
        ("topk", 0.1, "did you mean `top-k`"),
        ("top-k", 0, "greater than 0"),
        ("top-k", 10, "less than or equal to 1"),
        ("int8", 0.1, "applies only to"),
    ],
)
def test_bad_settings_are_refused(name, keep, message):
    with pytest.raises(ValueError, match=message):
        Compression(compression=name, keep=keep)
