"""Canonically equivalent strings are one symbol in every file format."""

import pytest

import automata as am

COMPOSED = "\xe9"
DECOMPOSED = "e\u0301"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.csv", "episode,action,observation\nÉ,a,x\nÉ,a,y\n?,a,z\n"),
        ("d.csv", "word,label\nÉa,1\nÉ,1\na?,0\n"),
        ("d.csv", "word,label\nÉ a,1\nÉ,1\na ?,0\n"),
        ("d.txt", "3 2\n1 2 É a\n1 1 É\n0 2 a ?\n"),
        ("d.txt", "1 1\n1 3 É/É É/É ?/?\n"),
    ],
)
def test_decomposed_accent_is_normalized(name, text, tmp_path):
    def read_with_variant(variant):
        (tmp_path / name).write_text(text.replace("É", COMPOSED).replace("?", variant), "utf-8")
        return list(am.read_data(tmp_path / name))

    assert read_with_variant(DECOMPOSED) == read_with_variant(COMPOSED)


def test_recording_actions_are_normalized(tmp_path):
    (tmp_path / "d.csv").write_text(
        f"x,action\n1.5,{COMPOSED}\n2.5,{DECOMPOSED}\n0.5,{COMPOSED}\n", "utf-8"
    )
    assert list(am.series.read_recording(tmp_path / "d.csv").actions) == [COMPOSED]


def test_ignore_case_applies_to_words(tmp_path):
    (tmp_path / "d.csv").write_text("word,label\nsyn ack,y\nsyn ACK ack,n\n")
    assert am.read_data(tmp_path / "d.csv", ignore_case=True).actions == ("ack", "syn")
    assert len(am.read_data(tmp_path / "d.csv").actions) == 3


def test_writing_canonically_equivalent_symbols_raises(tmp_path):
    with pytest.raises(am.AutomataError, match="would read back as one"):
        am.write_data(am.Sample([([COMPOSED, DECOMPOSED], True)]), tmp_path / "d.txt")
