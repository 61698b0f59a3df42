"""Reader and writer of CoNLL and CoNLL-U files, which have one token per line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

from automata.runtime import limits
from automata.runtime.errors import AutomataError, format_count, format_values, truncate_repr
from automata.runtime.files import (
    FilePath,
    atomic_write,
    get_display_name,
    get_extension,
    make_line_error,
    read_text,
    split_lines,
)
from automata.runtime.validation import check_int
from automata.tagging.corpus import Corpus, Labellings, Sentences

CONLLU_COLUMNS = "id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"

_CONLLU_ID = re.compile(r"\d+([-.]\d+)?")
_METADATA = re.compile(
    r"#+\s*(\w[\w.-]*\s*(=|:\s)|(id|sent_id|text|newdoc|newpar|begin|end|doc|document|sentence)\s)"
    r"|#+\s+new(doc|par)$",
    re.IGNORECASE,
)
_CHUNK_LABEL = re.compile(r"O|[BIESLU]-\S+|\W+")


class ColumnSpec(NamedTuple):
    """The indices of the input columns and of the label column in a file."""

    inputs: list[int]
    #: Equal to `n_columns` if the file has no labels.
    label: int
    n_columns: int
    is_conllu: bool

    def to_dict(self) -> dict[str, Any]:
        """Return the column specification as JSON values."""
        return {
            "inputs": self.inputs,
            "label": self.label,
            "n_columns": self.n_columns,
            "is_conllu": self.is_conllu,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Validate `fields`, a result of `to_dict`, and return the column specification."""
        n_columns = check_int("n_columns", fields["n_columns"])
        *inputs, label = (
            check_int("a column", index, max_value=n_columns - 1)
            for index in [*fields["inputs"], fields["label"]]
        )
        return cls(inputs, label, n_columns, bool(fields["is_conllu"]))


@dataclass
class ConllFile:
    """The lines of a CoNLL file, and the fields of its token lines."""

    path: FilePath
    lines: list[str]
    #: The index in `lines` of each token.
    line_indices: list[int]
    #: The fields of all tokens in row-major order, `n_columns` per token.
    fields: list[str]
    #: The index of the first token of each sentence, followed by the token count.
    offsets: list[int]
    is_conllu: bool
    n_columns: int

    def __post_init__(self) -> None:
        if not self.line_indices:
            raise AutomataError(f"{get_display_name(self.path)} has no tokens")

    @classmethod
    def read(cls, path: FilePath, encoding: str | None = None) -> Self:
        """Parse `path`. The format is CoNLL-U if the extension or the ten columns indicate it."""
        chunks = read_text(path, limits.MAX_DATA_BYTES, encoding)
        lines = [line for _, line in split_lines(chunks, path)]
        nonempty_lines = filter(str.strip, lines)
        first_line = next(
            (line for line in nonempty_lines if not line.startswith(("#", "-DOCSTART-"))), ""
        )
        fields = first_line.strip().split("\t")
        is_conllu = get_extension(path) == ".conllu" or (
            len(fields) == len(CONLLU_COLUMNS) and _CONLLU_ID.fullmatch(fields[0]) is not None
        )
        is_tab_separated = is_conllu or len(fields) > 1
        n_columns = (
            len(CONLLU_COLUMNS) if is_conllu else len(_split_fields(first_line, is_tab_separated))
        )
        line_indices: list[int] = []
        token_fields: list[str] = []
        offsets = [0]
        # Intern the fields, so that equal texts share one string object.
        intern_text = dict[str, str]().setdefault
        comments = _CommentClassifier(lines, is_tab_separated, n_columns)
        for line_index, line in enumerate(lines):
            if not line.strip() or line.startswith("-DOCSTART-"):
                if len(line_indices) > offsets[-1]:
                    offsets.append(len(line_indices))
                continue
            fields = _split_fields(line, is_tab_separated)
            # "#" is also a word, so outside CoNLL-U a comment must not look like a token.
            if line[0] == "#" and (is_conllu or len(line_indices) == offsets[-1]):
                is_comment = is_conllu or comments.is_comment_line(line)
                if is_comment is None:
                    raise make_line_error(
                        path,
                        line_index + 1,
                        f"{truncate_repr(line)} may be a comment or the token '#'; remove the "
                        f"comment, or "
                        f"separate the columns with tabs",
                    )
                if is_comment:
                    continue
            is_word = not is_conllu or fields[0].isdigit()
            if len(fields) != n_columns or not (is_word or _CONLLU_ID.fullmatch(fields[0])):
                expected = format_count(n_columns, "column")
                if is_tab_separated:
                    expected += " with tabs between"
                if is_conllu:
                    expected += ", the first a number"
                raise make_line_error(
                    path, line_index + 1, f"expected {expected}, not {truncate_repr(line)}"
                )
            if is_word:
                line_indices.append(line_index)
                token_fields += map(intern_text, fields, fields, strict=True)
        if len(line_indices) > offsets[-1]:
            offsets.append(len(line_indices))
        return cls(path, lines, line_indices, token_fields, offsets, is_conllu, n_columns)

    @classmethod
    def from_text(cls, path: FilePath, encoding: str | None = None) -> Self:
        """Read plain text with one sentence per line, as a file with a single column."""
        lines: list[str] = []
        offsets = [0]
        for _, line in split_lines(read_text(path, limits.MAX_DATA_BYTES, encoding), path):
            if words := line.split():
                lines += [*words, ""]
                offsets.append(offsets[-1] + len(words))
        line_indices = [line_index for line_index, line in enumerate(lines) if line]
        fields = list(filter(None, lines))
        return cls(path, lines, line_indices, fields, offsets, is_conllu=False, n_columns=1)

    def get_column_index(self, column: int | str) -> int:
        """Return the index of `column`, which is a number or a CoNLL-U column name."""
        if self.is_conllu and str(column).lower() in CONLLU_COLUMNS:
            return CONLLU_COLUMNS.index(str(column).lower())
        if (
            re.fullmatch(r"-?\d{1,9}", str(column))
            and -self.n_columns <= int(column) < self.n_columns
        ):
            return int(column) % self.n_columns
        available = (
            format_values(CONLLU_COLUMNS) if self.is_conllu else f"0 to {self.n_columns - 1}"
        )
        raise AutomataError(
            f"{get_display_name(self.path)} has no column {truncate_repr(column)}; it has "
            f"{available}"
        )

    def select_columns(
        self, columns: Sequence[int | str] | None, label: int | str | None
    ) -> ColumnSpec:
        """Return the training columns; `columns` and `label` get their defaults if None."""
        label_index = self.get_column_index(
            ("upos" if self.is_conllu else -1) if label is None else label
        )
        if columns is None:
            columns = (
                ["form"] if self.is_conllu else sorted({*range(self.n_columns)} - {label_index})
            )
        inputs = list(
            map(self.get_column_index, [columns] if isinstance(columns, int | str) else columns)
        )
        if not inputs or label_index in inputs:
            raise AutomataError(
                f"{get_display_name(self.path)} needs a column of labels and, apart from it, a "
                f"column of "
                f"tokens; tabs or spaces separate columns"
            )
        return ColumnSpec(inputs, label_index, self.n_columns, self.is_conllu)

    def select_prediction_columns(
        self,
        training_columns: ColumnSpec | None,
        n_inputs: int,
        columns: Sequence[int | str] | None,
        label: int | str | None,
    ) -> ColumnSpec:
        """Return the columns for prediction: `columns` and `label`, or else `training_columns`."""
        n_columns = self.n_columns
        name = get_display_name(self.path)
        inputs = [CONLLU_COLUMNS.index("form")] if self.is_conllu else list(range(n_inputs))
        label_index = (
            CONLLU_COLUMNS.index("upos") if self.is_conllu else max(n_columns - 1, n_inputs)
        )
        if (
            training_columns is not None
            and training_columns.is_conllu == self.is_conllu
            and n_columns > n_inputs
        ):
            inputs, label_index = training_columns.inputs, training_columns.label
            if n_columns == training_columns.n_columns - 1:
                inputs, label_index = [index - (index > label_index) for index in inputs], n_columns
            elif n_columns != training_columns.n_columns and columns is None:
                raise AutomataError(
                    f"{name} has {n_columns} columns, but the tagger was trained on a file with "
                    f"{training_columns.n_columns}; --column can name the input"
                )
        inputs = inputs if columns is None else list(map(self.get_column_index, columns))
        if len(inputs) != n_inputs or max(inputs) >= n_columns:
            raise AutomataError(
                f"the tagger needs {format_count(n_inputs, 'input column')}, but {name} gives "
                f"{min(len(inputs), n_columns)}"
            )
        label_index = min(label_index, n_columns) if label is None else self.get_column_index(label)
        return ColumnSpec(
            inputs, n_columns if label_index in inputs else label_index, n_columns, self.is_conllu
        )

    def get_values(self, column_indices: Sequence[int]) -> list[list[Any]]:
        """Return the tokens by sentence: strings for one column, and tuples for several."""
        columns = [self.fields[index :: self.n_columns] for index in column_indices]
        tokens: list[Any] = (
            columns[0] if len(column_indices) == 1 else list(zip(*columns, strict=True))
        )
        return [tokens[start:end] for start, end in pairwise(self.offsets)]

    def format_labelled_lines(self, labels: Labellings, column: int | None) -> list[str]:
        """Return the lines with `labels` in `column`, or in a new last column if that is None."""
        lines = self.lines.copy()
        n_columns = self.n_columns
        separator = "\t" if n_columns == 1 or "\t" in lines[self.line_indices[0]].strip() else " "
        label_index = n_columns if column is None else column
        flat_labels = Corpus.from_sentences(labels).items
        texts = {label: _format_field(label, separator) for label in set(flat_labels)}
        for token_index, (line_index, label) in enumerate(
            zip(self.line_indices, flat_labels, strict=True)
        ):
            fields = self.fields[token_index * n_columns : (token_index + 1) * n_columns]
            fields[label_index : label_index + 1] = [texts[label]]
            lines[line_index] = separator.join(fields)
        return lines


def read_conll(
    path: FilePath,
    columns: Sequence[int | str] | None = None,
    label: int | str | None = None,
    *,
    encoding: str | None = None,
) -> tuple[list[list[Any]], list[list[str]]]:
    """Read the sentences and labels of a CoNLL or CoNLL-U file.

    Parameters
    ----------
    path
        The file, which may be gzipped.
    columns
        The input columns, as 0-based indices or CoNLL-U names. The default is every column except
        the label, or ``"form"`` in CoNLL-U.
    label
        The label column. The default is the last column, or ``"upos"`` in CoNLL-U.
    encoding
        The text encoding; by default UTF-8.

    Returns
    -------
    sentences : list of list
        The tokens: strings for one input column, and tuples of strings for several.
    labels : list of list of str
        The label of each token.

    Raises
    ------
    AutomataError
        If the file is unreadable, malformed or empty, or lacks a requested column.
    """
    file = ConllFile.read(path, encoding)
    column_spec = file.select_columns(columns, label)
    return file.get_values(column_spec.inputs), file.get_values([column_spec.label])


def write_conll(path: FilePath, sentences: Sentences, labels: Labellings) -> None:
    """Write sentences and their labels as a tab-separated CoNLL or CoNLL-U file.

    Parameters
    ----------
    path
        The output file. With the extension ``.conllu``, tokens go in the form column and labels in
        the upos column.
    sentences
        Lists of tokens, which are single values or, except in CoNLL-U, rows of columns.
    labels
        A list of labels for each sentence.

    Raises
    ------
    AutomataError
        If `labels` does not match `sentences`, or the format cannot represent a value.
    """
    corpus = Corpus.from_sentences(sentences)
    truth = Corpus.from_sentences(labels, "labels")
    corpus.require_paired(truth)
    is_conllu = get_extension(path) == ".conllu"
    token_format = corpus.token_format if corpus.items else "value"
    if token_format == "dict" or (is_conllu and token_format != "value"):
        raise AutomataError(
            f"cannot write {path}: the format cannot represent the token "
            f"{truncate_repr(corpus.items[0])}"
        )
    with atomic_write(path) as file:
        for sentence in corpus.split_items(list(zip(corpus.items, truth.items, strict=True))):
            for token_id, (token, label) in enumerate(sentence, 1):
                fields = [token, label] if token_format == "value" else [*token, label]
                fields = [token_id, token, "_", label, *"______"] if is_conllu else fields
                line = "\t".join(_format_field(value, "\t") for value in fields)
                if line.startswith("-DOCSTART-") or (
                    token_id == 1
                    and line[0] == "#"
                    and _CommentClassifier([], True, len(fields)).is_comment_line(line)
                ):
                    raise AutomataError(
                        f"cannot write {path}: the token {truncate_repr(token)} would be read as a "
                        f"comment"
                    )
                file.write(line.encode() + b"\n")
            file.write(b"\n")


def _split_fields(line: str, is_tab_separated: bool) -> list[str]:
    if not is_tab_separated:
        return list(filter(None, line.replace("\t", " ").split(" ")))
    fields = line.rstrip(" \t").split("\t")
    return [field.strip(" ") for field in fields] if " " in line else fields


@dataclass
class _CommentClassifier:
    """Distinguishes comments from tokens such as "#" and "#tag" at the start of a sentence."""

    lines: list[str]
    is_tab_separated: bool
    n_columns: int

    def is_comment_line(self, line: str) -> bool | None:
        """Return whether a line that begins with "#" is a comment, or None if that is ambiguous."""
        fields = _split_fields(line, self.is_tab_separated)
        if len(fields) != self.n_columns:
            return True
        if self.is_tab_separated or self.n_columns == 1:
            is_assignment = fields[0] == "#" and fields[2:3] == ["="]
            return is_assignment or bool(re.match(r"#+\s|#\w+\s*=.", fields[0]))
        is_known = [field in self._token_values[index] for index, field in enumerate(fields)]
        if all(is_known[1:]):
            return False
        is_hashtag = bool(fields[0].strip("#"))
        has_label = is_known[-1] or _CHUNK_LABEL.fullmatch(fields[-1]) is not None
        if _METADATA.match(line) and not (is_hashtag and has_label):
            return True
        if is_hashtag or has_label:
            return False
        return None

    @cached_property
    def _token_values(self) -> list[set[str]]:
        """The set of values of each column, from the lines that are unambiguously tokens."""
        values: list[set[str]] = [set() for _ in range(self.n_columns)]
        is_inside_sentence = False
        for line in self.lines:
            is_inside_sentence = bool(line.strip()) and (is_inside_sentence or line[0] != "#")
            if is_inside_sentence:
                for column, field in zip(
                    values, _split_fields(line, self.is_tab_separated), strict=False
                ):
                    column.add(field)
        return values


def _format_field(value: object, separator: str) -> str:
    text = str(value)
    if (
        not text.strip()
        or text != text.strip(" ")
        or any(character in text for character in (separator, "\t", "\n", "\r"))
    ):
        raise AutomataError(
            f"{truncate_repr(value)} cannot be written as one column of a CoNLL file"
        )
    return text
