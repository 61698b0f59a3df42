"""CoNLL and CoNLL-U files, and the ``automata tag`` command."""

import json
from pathlib import Path

import pytest

import automata as am
from automata import AutomataError
from automata.cli import main
from automata.tagging import CRF, METHODS, read_conll, write_conll

CONLL = "The DT B-NP\ncat NN I-NP\nsat VBD B-VP\n\n# # B-NP\n5 CD I-NP\n"
SENTENCES = [[("The", "DT"), ("cat", "NN"), ("sat", "VBD")], [("#", "#"), ("5", "CD")]]
LABELS = [["B-NP", "I-NP", "B-VP"], ["B-NP", "I-NP"]]
CONLLU = """\
# text = don't New York
1-2\tdon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tdo\tdo\tAUX\tVBP\t_\t0\troot\t_\t_
2\tn't\tnot\tPART\tRB\t_\t1\tadvmod\t_\t_
2.1\tgo\tgo\tVERB\tVB\t_\t_\t_\t_\t_
3\tNew York\tNew York\tPROPN\tNNP\t_\t1\tobj\t_\t_

"""


@pytest.fixture(autouse=True)
def _create_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("chunks.txt").write_text("\n".join([CONLL] * 5))
    Path("words.conllu").write_text(CONLLU * 5)


@pytest.fixture
def run_tag(capsys):
    def run_command(command_line, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(["tag", *command_line.split()])
        stdout, stderr = capsys.readouterr()
        assert exit_info.value.code == status, stderr
        return stderr if status else stdout

    return run_command


@pytest.mark.parametrize(
    "text",
    [
        CONLL,
        "\ufeff" + CONLL.replace("\n", "\r\n"),
        CONLL.replace(" ", "\t").replace("\n", "\t\n"),
        CONLL.replace(" ", "   ").replace("\n\n", " \n \n\n").rstrip(),
        CONLL.replace("cat NN", "cat\tNN"),
        "-DOCSTART- -X- -X- O\n\n# sent_id = 1\n" + CONLL,
        "# id 1\n" + CONLL.replace(" ", "\t"),
    ],
)
def test_read_conll_accepts_whitespace_and_comment_variants(text):
    Path("a.txt").write_bytes(text.encode())
    assert read_conll("a.txt") == (SENTENCES, LABELS)


def test_conllu_skips_multiword_ranges_and_empty_nodes():
    Path("unnamed.txt").write_text(CONLLU)
    assert read_conll("unnamed.txt") == ([["do", "n't", "New York"]], [["AUX", "PART", "PROPN"]])
    sentences, labels = read_conll("words.conllu", ["lemma", "upos"], "xpos")
    assert (sentences[0][1], labels[0][1]) == (("not", "PART"), "RB")


def test_conll_round_trip():
    words = [["#", "New York"], ["#tag"]], [["a", "b"], ["c"]]
    for name, data in ("a.txt.gz", (SENTENCES, LABELS)), ("a.txt", words), ("a.conllu", words):
        write_conll(name, *data)
        assert read_conll(name) == data
    with pytest.raises(AutomataError, match="one column"):
        write_conll("a.txt", [["a\nb"]], [["x"]])
    assert read_conll("a.txt") == words


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "no tokens"), ("a X\nb\n", "line 2: expected 2 columns"), ("a,X\n", "column of labels")],
)
def test_malformed_conll_raises(text, message):
    Path("a.txt").write_text(text)
    with pytest.raises(AutomataError, match=message):
        read_conll("a.txt")


@pytest.mark.parametrize("method", METHODS)
def test_train_predict_evaluate(method, run_tag):
    assert "3 labels" in run_tag(f"train chunks.txt --model {method} --seed 1 -o m.json")
    assert json.loads(run_tag("evaluate m.json chunks.txt --json"))["chunks"]["f1"] == 1
    Path("new.txt").write_text("The DT\ncat NN\nsat VBD\n")
    assert run_tag("predict m.json new.txt") == CONLL.partition("\n\n")[0] + "\n"


def test_n_best_scheme_and_bidirectional_options(run_tag):
    run_tag("train chunks.txt -o m.json")
    first_lines = [
        json.loads(run_tag(f"predict m.json chunks.txt --n-best 99 {option}").splitlines()[0])
        for option in ("", "--scheme bio", "--scheme none")
    ]
    assert [len(line["labellings"]) for line in first_lines] == [13, 13, 27]
    assert first_lines[0]["labellings"][0]["labels"] == LABELS[0]
    run_tag("train chunks.txt -m iohmm --bidirectional --states 2 --max-iter 5 -o b.json -o b.dot")
    assert am.load("b.json").bidirectional


def test_saved_tagger_retains_column_spec(run_tag):
    run_tag("train chunks.txt --column 0 --label 1 -o pos.json")
    assert "accuracy 100.00%" in run_tag("evaluate pos.json chunks.txt")
    Path("plain.txt").write_text("The cat sat\n")
    assert run_tag("predict pos.json plain.txt --text") == "The\tDT\ncat\tNN\nsat\tVBD\n\n"
    run_tag("train words.conllu --label xpos --feature word[0].lower -o x.json")
    Path("blank.conllu").write_text(CONLLU.replace("\tRB", "\t_"))
    run_tag("predict x.json blank.conllu -o filled.conllu")
    assert Path("filled.conllu").read_text() == CONLLU
    am.save(CRF().fit(SENTENCES, LABELS), "python.json")
    assert "all chunks     100.00" in run_tag("evaluate python.json chunks.txt")


def test_decimal_column_is_numeric(run_tag):
    Path("a.txt").write_text("".join(f"{n / 10} {n > 50}\n\n" for n in range(100)))
    Path("b.txt").write_text("1.234\n\n8.765\n")
    run_tag("train a.txt -o m.json")
    assert run_tag("predict m.json b.txt") == "1.234\tFalse\n\n8.765\tTrue\n"


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train chunks.txt --model hmm --l1 1", "--l1 does not apply"),
        ("train chunks.txt --label 7", "no column '7'"),
        ("train chunks.txt -o m.att", "must end in one of '.json'"),
        ("train missing.txt", "cannot read"),
        ("predict m.json chunks.txt -o chunks.txt", "also the input"),
        ("predict m.json words.conllu", "needs 2 input columns"),
        ("predict dfa.json chunks.txt", "not a tagger"),
        ("evaluate m.json bare.txt", "no column of labels"),
        ("evaluate m.json chunks.txt --label 1", "--label can name"),
    ],
)
def test_tag_command_reports_invalid_input(command_line, message, run_tag):
    Path("bare.txt").write_text("The DT\n")
    am.save(am.worlds.tomita(1), "dfa.json")
    run_tag("train chunks.txt -o m.json")
    assert message in run_tag(command_line, status=2)
