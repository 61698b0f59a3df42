"""Given a mutated copy of a valid file, each parser returns a result or raises AutomataError."""

import gzip
import io
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import worlds

TRACES = worlds.sample(worlds.flip(), 2, 3)
TEXT_FILES = {
    "timed.csv": 'Log\ncase;time;input;output\n1;2024-01-31 10:00;"a;""";x\n2;2024-02-01;b;y\n',
    "dated.tsv": "run\tdate\tstep\taction\tobs\n1\t1/2/2024\t1,5\ta\tx\n1\t3/2/24 1:00\t2\tb\ty\n",
    "paired.csv": "session,dir,message\n1,request,a\n1,response,b\n1,response,c\n",
    "words.csv": "word,label\na b,1\n,0\n",
    "words.jsonl": '{"word": ["a", 1], "label": true}\n{"word": [], "label": false}\n',
    "array.json": '[{"run": 1, "meta": {"verb": null}, "input": [1], "obs": 2}]',
    "abbadingo.txt": "3 2\n1 2 0 1\n0 0\n-1 1 1\n",
    "stamina.txt": "+ 1 2\n-\n",
    "pautomac.txt": "2 3\n3 0 2 2\n0\n",
    "events.xes": '<log><trace><boolean key="label" value="true"/>'
    '<event><string key="concept:name" value="a"/></event></trace></log>',
    "html.dot": "digraph { __start0 -> a; a -> b [label=<x | y<br/>p>]; "
    "b -> a [label=<<table><tr><td>x</td><td>/</td><td>q</td></tr></table>>] }",
    "moore.dot": 'digraph { a [shape=record label="{a|p}"]; b [shape=record label="b|q"]; '
    'a -> b [label="x,y"]; b -> a [label=x] }',
    "door.mmd": "stateDiagram\n[*] --> a\na --> b : x/p\nnote left of a\nend note\nb --> a: y/q",
    "door.aut": 'des (0, 2, 2)\n(0, "x(1, 2)", 1)\n(1, y, 0)\n',
    "door.jff": '<structure><type>fa</type><state id="0"><initial/></state><transition>'
    "<from>0</from><to>0</to><read>ab</read></transition></structure>",
    "typed.csv": "id:case,symb:event,type\n1,a,1\n1,b,1\n2,a,0\n",
    "flexfringe.dot": 'digraph { I -> 0; 0 [label="0 #3 fin: 0:2 , \n path: 1:9 , "]; '
    '0 -> 0 [label="x "] }',
}
DATA_FILES = ["d.csv", "d.csv.gz", "d.jsonl", "d.txt", "d.xes", "d.xlsx"]
MODEL_FILES = ["mealy.json", "suffix_tree.json", "pomdp.dot", "suffix_tree.dot"]

FRAGMENTS = [
    *(bytes([byte]) for byte in b'\0\xff\n\r\t ,;"\\/|<>{}[]-:0a'),
    *(b"-1", b"9" * 30, b"9" * 5_000, b"1e999", b"null", b"true", b"NaN", b"[]", b"{}", b'""'),
    *(b"\\ud800", b"&#0;", "²".encode(), b"[" * 2_000),
]
mutation_lists = st.lists(
    st.tuples(
        st.integers(0, 10**6),
        st.sampled_from([0, 0, 1, 1, 2, 9, 10**6]),
        st.sampled_from([b"", *FRAGMENTS]),
    ),
    min_size=1,
    max_size=3,
)


def apply_mutations(content, mutations):
    for position, deleted_count, fragment in mutations:
        # Spread Hypothesis's small numbers over the whole file.
        index = position * 7919 % (len(content) + 1)
        content = content[:index] + fragment + content[index + deleted_count :]
    return content


def mutate_archive(name, content, mutations):
    if name.endswith(".gz"):
        return gzip.compress(apply_mutations(gzip.decompress(content), mutations))
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(buffer, "w") as destination,
    ):
        for member in source.namelist():
            member_mutations = mutations if "sheet1" in member else []
            destination.writestr(member, apply_mutations(source.read(member), member_mutations))
    return buffer.getvalue()


@pytest.mark.parametrize("name", [*TEXT_FILES, *DATA_FILES, *MODEL_FILES])
def test_mutated_file_parses_or_raises_automata_error(tmp_path, name):
    path = tmp_path / name
    if name in TEXT_FILES:
        path.write_text(TEXT_FILES[name])
    elif name in DATA_FILES:
        am.write_data(TRACES, path)
    else:
        am.save(am.convert(worlds.flip(), path.stem).with_support(TRACES), path)
    is_model = name in MODEL_FILES or path.suffix in (".dot", ".mmd", ".aut", ".jff")
    read, expected_type = (
        (am.load, am.Machine | am.NFA) if is_model else (am.read_data, am.Traces | am.Sample)
    )
    assert isinstance(read(path), expected_type)
    valid_content = path.read_bytes()

    # Parsing a DOT file starts a subprocess, so it gets fewer examples.
    @settings(max_examples=settings.default.max_examples // (8 if path.suffix == ".dot" else 2))
    @given(mutation_lists, st.booleans())
    def check_mutated_file(mutations, mutate_members):
        is_archive = mutate_members and path.suffix in (".gz", ".xlsx")
        path.write_bytes(
            mutate_archive(name, valid_content, mutations)
            if is_archive
            else apply_mutations(valid_content, mutations)
        )
        with suppress(am.AutomataError):
            assert isinstance(read(path), expected_type)

    check_mutated_file()
