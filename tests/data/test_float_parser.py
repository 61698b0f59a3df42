"""The numeric columns of the CSV tokenizer against `float`."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from automata._core.data.csv_tokenizer import CsvTokenizer

CELLS = st.one_of(
    st.floats(-1e30, 1e30).map(repr),
    st.builds("{:.{}f}".format, st.floats(-1e4, 1e4), st.integers(0, 22)),
    st.text("0123456789.-+eE:é", min_size=1, max_size=10),
)


def parse_cells(cells, selected=()):
    tokenizer = CsvTokenizer(ord(","), selected, 1, 1, 1, numeric=[0])
    tokenizer.feed("\n".join([*cells, ""]).encode())
    texts, codes = tokenizer.get_column(len(selected))
    return tokenizer.get_numbers()[:, 0].tolist(), [texts[code] for code in codes]


@given(st.lists(CELLS, min_size=1), st.sampled_from([(), (0,)]))
def test_cell_is_parsed_exactly_or_kept_as_text(cells, selected):
    numbers, texts = parse_cells(cells, selected)
    pairs = list(zip(cells, numbers, strict=True))
    assert texts == [cell for cell, number in pairs if math.isnan(number)]
    assert all(math.isnan(number) or number.hex() == float(cell).hex() for cell, number in pairs)


def test_full_precision_numbers_are_parsed():
    rng = np.random.default_rng(0)
    expected = rng.normal(size=20_000) * 10.0 ** rng.integers(-30, 12, 20_000)
    numbers, texts = parse_cells(map(repr, expected.tolist()))
    assert not texts
    assert numbers == expected.tolist()
