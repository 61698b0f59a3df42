"""The kernels on column codes against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from automata._core.data.column_codes import list_used_codes, sort_rows, take_codes


@given(st.lists(st.integers(0, 5)))
def test_kernels_match_numpy(items):
    codes, values = np.array(items, np.int32), np.arange(16, 10, -1, dtype=np.int32)
    assert list_used_codes(codes, 6).tolist() == list(dict.fromkeys(items))
    assert take_codes(values, codes).tolist() == values[codes].tolist()
    assert sort_rows(codes, 6).tolist() == codes.argsort(kind="stable").tolist()


@pytest.mark.parametrize("code", [-1, 2])
def test_code_out_of_range_is_rejected(code):
    codes = np.array([0, code], np.int32)
    for kernel, argument in (list_used_codes, 2), (sort_rows, 2), (take_codes, codes):
        with pytest.raises(IndexError):
            kernel(codes, argument)
