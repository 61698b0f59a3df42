"""Feature extraction: from tokens to feature indices, by templates or from feature dicts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from automata._core.tagging.feature_dicts import DictIndex, InvalidFeatureValue
from automata._core.tagging.templates import TemplateIndex, TextColumnEncoder
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.stochastic.validation import check_finite_array
from automata.tagging.corpus import Corpus, TokenFormat, describe_token_format
from automata.tagging.feature_matrix import FIXED_FEATURE_NAMES, FeatureMatrix
from automata.tagging.serialization import decode_bitmask_array, encode_bitmask_array
from automata.tagging.templates import (
    ColumnTransform,
    check_strings,
    parse_templates,
    parse_text_function,
    resolve_column_names,
)

# The names of the reserved codes of every transform, in the order of the kernel's enum.
_RESERVED_NAMES = "(before)", "(after)", "(missing)", "(number)"
_MISSING = _RESERVED_NAMES.index("(missing)")
# Standardized values are clipped to this magnitude.
_MAX_STANDARD_SCORE = 1e4


class Features(ABC):
    """The feature index of the training data. The group of a feature is its template or key."""

    token_format: TokenFormat
    groups: list[str]
    #: Whether the first and last token of a sentence get the features (first) and (last).
    mark_boundaries: bool
    #: Whether the training tokens were words, in which case a string is rejected as a sentence.
    has_words = False

    def fit_transform(self, corpus: Corpus, min_count: int = 1) -> FeatureMatrix:
        """Index the features that occur at least `min_count` times; return the feature matrix."""
        matrix = self._build_matrix(corpus, can_grow=True)
        self.has_words = self.token_format == "value" and any(
            isinstance(token, str) and len(token) > 1 for token in corpus.items
        )
        if min_count > 1:
            counts = np.bincount(matrix.features, minlength=len(self))
            self._retain_features(counts[len(FIXED_FEATURE_NAMES) :] >= min_count)
            matrix = self._build_matrix(corpus, can_grow=False)
        return matrix

    def transform_corpus(self, corpus: Corpus) -> FeatureMatrix:
        """Return the feature matrix of `corpus`, omitting features that are not in the index."""
        if corpus.token_format != self.token_format:
            is_flat = corpus.token_format == "value"
            hint = "; each sentence must be a list of tokens" if is_flat else ""
            raise AutomataError(
                f"the model was trained on tokens that are each "
                f"{describe_token_format(self.token_format)}, but "
                f"{corpus.format_location(0)} is {describe_token_format(corpus.token_format)}, "
                f"{truncate_repr(corpus.items[0])}{hint}"
            )
        if self.has_words and corpus.has_strings:
            raise AutomataError(
                "the model was trained on words, so each sentence must be a list of words, not a "
                "string; one sentence is given as [sentence]"
            )
        return self._build_matrix(corpus, can_grow=False)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def get_group_indices(self) -> Int32Array:
        """Return the index in `groups` of each feature, or NONE for the fixed features."""

    @abstractmethod
    def get_numeric_mask(self) -> BoolArray:
        """Return a mask of the numeric features, which can have values other than 1."""

    @abstractmethod
    def format_name(self, feature: int) -> str:
        """Return the display name of the feature with the index `feature`."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def _build_matrix(self, corpus: Corpus, can_grow: bool) -> FeatureMatrix: ...

    @abstractmethod
    def _retain_features(self, is_retained: BoolArray) -> None: ...

    def __reduce__(self) -> tuple[Any, ...]:
        return load_features, (self.to_dict(),)


def _create_text_encoder(
    column: int, vocabularies: dict[ColumnTransform, dict[str, int]]
) -> TextColumnEncoder:
    """Return the encoder of `column`, in which transforms share their common function prefixes."""
    texts: dict[tuple[str, ...], int] = {(): 0}
    stages = []
    for transform in vocabularies:
        for size, name in enumerate(transform.functions, 1):
            if transform.functions[:size] not in texts:
                stages.append((*parse_text_function(name), texts[transform.functions[: size - 1]]))
                texts[transform.functions[:size]] = len(texts)
    transforms = [(texts[transform.functions], codes) for transform, codes in vocabularies.items()]
    return TextColumnEncoder(column, stages, transforms)


class TemplateFeatures(Features):
    """Template features of tokens that are single values or rows of columns."""

    def __init__(
        self,
        token_format: TokenFormat,
        columns: Sequence[str] | None,
        texts: Sequence[str],
        mark_boundaries: bool,
    ) -> None:
        self.token_format = token_format
        self.mark_boundaries = mark_boundaries
        self.columns = resolve_column_names(
            columns, token_format if isinstance(token_format, int) else 1
        )
        self.templates = parse_templates(texts, self.columns)
        self.groups = [template.name for template in self.templates]
        parts = [part for template in self.templates for part in template.parts]
        self._transforms = sorted(
            {transform for transform, _ in parts},
            key=lambda transform: (not transform.is_text, transform),
        )
        self._transform_indices = {
            transform: index for index, transform in enumerate(self._transforms)
        }
        rows = [
            (self._transform_indices[transform], offset, transform.is_number)
            for transform, offset in parts
        ]
        self._parts = np.array(rows, np.int32).reshape(-1, 3)
        self._sizes = [len(template.parts) for template in self.templates]
        self._vocabularies: dict[ColumnTransform, dict[str, int]] = {
            transform: {} for transform in self._transforms if transform.is_text
        }
        #: Per numeric transform: the mean and standard deviation, or the bin edges.
        self._statistics: dict[ColumnTransform, Float64Array] = {}
        self._text_encoders = []
        for column, transforms in groupby(self._vocabularies, lambda transform: transform.column):
            vocabularies = {transform: self._vocabularies[transform] for transform in transforms}
            encoder = _create_text_encoder(-1 if token_format == "value" else column, vocabularies)
            self._text_encoders.append((self._transform_indices[next(iter(vocabularies))], encoder))
        self._set_records(np.zeros((0, 1 + max(self._sizes, default=0)), np.int32))

    def __len__(self) -> int:
        return len(FIXED_FEATURE_NAMES) + len(self._records)

    def get_group_indices(self) -> Int32Array:
        return np.append(np.full(len(FIXED_FEATURE_NAMES), NONE, np.int32), self._records[:, 0])

    def get_numeric_mask(self) -> BoolArray:
        numbers = (self._records[:, 1:] == _RESERVED_NAMES.index("(number)")).any(axis=1)
        return np.append(np.zeros(len(FIXED_FEATURE_NAMES), bool), numbers)

    def format_name(self, feature: int) -> str:
        if feature < len(FIXED_FEATURE_NAMES):
            return FIXED_FEATURE_NAMES[feature]
        group_index, *codes = self._records[feature - len(FIXED_FEATURE_NAMES)].tolist()
        template = self.templates[group_index]
        values = [
            self._format_value(transform, code)
            for (transform, _), code in zip(template.parts, codes, strict=False)
        ]
        return f"{template.name} = {' '.join(values)}".removesuffix(" = (number)")

    def _format_value(self, transform: ColumnTransform, code: int) -> str:
        if (index := code - len(_RESERVED_NAMES)) < 0:
            return _RESERVED_NAMES[code]
        if transform.is_text:
            return list(self._vocabularies[transform])[index]
        bin_edges = [-np.inf, *self._statistics[transform], np.inf]
        return f"({bin_edges[index]:.4g}, {bin_edges[index + 1]:.4g}]"

    def _set_records(self, records: Int32Array) -> None:
        self._records = records
        self._index = TemplateIndex(
            self._parts, np.cumsum([0, *self._sizes], dtype=np.int32), records
        )

    def _retain_features(self, is_retained: BoolArray) -> None:
        self._set_records(self._records[is_retained])

    def _build_matrix(self, corpus: Corpus, can_grow: bool) -> FeatureMatrix:
        codes = np.empty((len(corpus.items), len(self._transforms)), np.int32)
        for index, encoder in self._text_encoders:
            encoder.encode_tokens(corpus.items, can_grow, codes, index)
        columns: dict[int, Float64Array] = {}
        for transform in self._transforms[len(self._vocabularies) :]:
            if transform.column not in columns:
                columns = {transform.column: self._parse_numbers(corpus, transform.column)}
            numbers = columns[transform.column]
            if can_grow:
                self._statistics[transform] = _compute_statistics(
                    transform, numbers[~np.isnan(numbers)]
                )
            codes[:, self._transform_indices[transform]] = _encode_numbers(
                transform, numbers, self._statistics[transform]
            )
        matrix = FeatureMatrix(
            *self._index.build_matrix(codes, corpus.offsets, self.mark_boundaries, can_grow)
        )
        if can_grow:
            self._records = self._index.get_records()
        return matrix

    def _parse_numbers(self, corpus: Corpus, column: int) -> Float64Array:
        values = corpus.get_column(column)
        try:
            numbers = np.array(values, np.float64)
            if numbers.ndim == 1 and not (abs(numbers) > 1e150).any():
                return numbers
        except TypeError, ValueError, OverflowError:
            pass
        position = next((index for index, value in enumerate(values) if not _is_number(value)), 0)
        raise AutomataError(
            f"the column {self.columns[column]} holds numbers, but "
            f"{corpus.format_location(position)} has "
            f"{truncate_repr(values[position])}; write a missing one as nan"
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "form": self.token_format,
            "ends": self.mark_boundaries,
            "has_words": self.has_words,
            "columns": self.columns,
            "templates": self.groups,
            "views": [
                list(self._vocabularies[transform])
                if transform.is_text
                else self._statistics[transform].tolist()
                for transform in self._transforms
            ],
            "records": encode_bitmask_array(self._records),
        }

    def restore_fields(self, fields: dict[str, Any]) -> None:
        """Validate and restore the vocabularies, statistics and records from `to_dict` output."""
        self.has_words = bool(fields["has_words"])
        counts = []
        for transform, saved_values in zip(self._transforms, fields["views"], strict=True):
            if transform.is_text:
                texts = enumerate(check_strings("a vocabulary", saved_values), len(_RESERVED_NAMES))
                self._vocabularies[transform].update({text: code for code, text in texts})
                counts.append(len(self._vocabularies[transform]))
                continue
            size = 2 if transform.is_number else len(saved_values)
            self._statistics[transform] = (
                check_finite_array("statistics", saved_values, (size,)) if size else saved_values
            )
            counts.append(0 if transform.is_number else size + 1)
            if transform.is_number and saved_values[1] <= 0:
                raise AutomataError("the standard deviation of a numeric feature must be positive")
        records = decode_bitmask_array(fields["records"], np.int32, None, self._records.shape[1])
        code_limits = np.ones((len(self.templates), records.shape[1]), np.int64)
        for row, template in zip(code_limits, self.templates, strict=True):
            sizes = [
                len(_RESERVED_NAMES) + counts[self._transform_indices[transform]]
                for transform, _ in template.parts
            ]
            row[: len(sizes) + 1] = len(code_limits), *sizes
        if len(records) and (
            records.min() < 0
            or records[:, 0].max() >= len(code_limits)
            or (records >= code_limits[records[:, 0]]).any()
        ):
            raise AutomataError(
                "a feature record has a template index or value code that is out of range"
            )
        self._set_records(records)


def _is_number(value: Any) -> bool:
    try:
        return value is None or not abs(float(value)) > 1e150
    except TypeError, ValueError, OverflowError:
        return False


def _compute_statistics(transform: ColumnTransform, values: Float64Array) -> Float64Array:
    values = values if len(values) else np.zeros(1)
    if transform.is_number:
        return np.array([values.mean(), values.std() if np.ptp(values) else 1.0])
    bin_edges: Float64Array = np.unique(
        np.quantile(values, np.arange(1, transform.n_bins) / transform.n_bins)
    )
    return bin_edges


def _encode_numbers(
    transform: ColumnTransform, numbers: Float64Array, statistics: Float64Array
) -> NDArray[np.integer]:
    if transform.is_number:
        standardized = np.clip(
            (numbers - statistics[0]) / statistics[1], -_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE
        )
        return np.asarray(standardized, np.float32).view(np.int32)
    bins = len(_RESERVED_NAMES) + np.searchsorted(statistics, numbers)
    return np.where(np.isnan(numbers), _MISSING, bins)


class DictFeatures(Features):
    """Features of dict tokens: string values are categorical, and numbers are numeric."""

    token_format: TokenFormat = "dict"

    def __init__(self, selected_keys: Sequence[str] | None, mark_boundaries: bool) -> None:
        self.mark_boundaries = mark_boundaries
        self._selected_keys = None if selected_keys is None else set(selected_keys)
        self._set_names([], np.tile([0.0, 1.0], (len(FIXED_FEATURE_NAMES), 1)))

    def __len__(self) -> int:
        return len(FIXED_FEATURE_NAMES) + len(self._names)

    def get_group_indices(self) -> Int32Array:
        numbers = {key: group_index for group_index, key in enumerate(self.groups)}
        return np.array(
            [NONE] * len(FIXED_FEATURE_NAMES) + [numbers[key] for key, _ in self._names], np.int32
        )

    def get_numeric_mask(self) -> BoolArray:
        return np.asarray(np.any(self._scaling != (0, 1), axis=1))

    def format_name(self, feature: int) -> str:
        if feature < len(FIXED_FEATURE_NAMES):
            return FIXED_FEATURE_NAMES[feature]
        key, text = self._names[feature - len(FIXED_FEATURE_NAMES)]
        return key if text is None else f"{key} = {text}"

    def _set_names(self, names: list[tuple[str, str | None]], scaling: Float64Array) -> None:
        #: Per feature: the shift and scale, which map a value to (value - shift) / scale.
        self._scaling = scaling
        self._index = DictIndex(names)
        self._names = self._index.names
        self._update_groups()

    def _update_groups(self) -> None:
        self.groups = list(dict.fromkeys(key for key, _ in self._names))
        self._is_scaled = bool(self.get_numeric_mask().any())

    def _retain_features(self, is_retained: BoolArray) -> None:
        names = [self._names[index] for index in np.flatnonzero(is_retained)]
        self._set_names(
            names, self._scaling[np.append([True] * len(FIXED_FEATURE_NAMES), is_retained)]
        )

    def _build_matrix(self, corpus: Corpus, can_grow: bool) -> FeatureMatrix:
        try:
            parts = self._index.build_matrix(
                corpus.items, corpus.offsets, self.mark_boundaries, can_grow, self._selected_keys
            )
            matrix = FeatureMatrix(*parts)
        except InvalidFeatureValue as error:
            position, key, value = error.args
            raise AutomataError(
                f"the feature {truncate_repr(key)} of {corpus.format_location(position)} is "
                f"{truncate_repr(value)}, not a "
                f"string, a bool, a finite number, or a list or dict of them"
            ) from None
        if can_grow:
            self._scaling = _compute_scaling(matrix, len(self))
            self._update_groups()
            if self._selected_keys and not self.groups:
                raise AutomataError(
                    f"no token has any of the keys {format_values(sorted(self._selected_keys))}"
                )
        if not self._is_scaled:
            return matrix
        values = 1 if matrix.values is None else matrix.values
        shifts, scales = (part[matrix.features].astype(np.float32) for part in self._scaling.T)
        standardized = (values - shifts) / scales
        return matrix._replace(
            values=np.clip(
                standardized, -_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE, out=standardized
            )
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "form": "dict",
            "ends": self.mark_boundaries,
            "keys": self.groups,
            "groups": encode_bitmask_array(
                self.get_group_indices()[len(FIXED_FEATURE_NAMES) :, None]
            ),
            "texts": [text for _, text in self._names],
            "scaling": encode_bitmask_array(self._scaling - (0, 1)),
        }

    def restore_fields(self, fields: dict[str, Any]) -> None:
        """Validate and restore the feature names and scaling from `to_dict` output."""
        keys = check_strings("keys", fields["keys"])
        texts = fields["texts"]
        groups = decode_bitmask_array(fields["groups"], np.int32, len(texts), 1)[:, 0].tolist()
        scaling = decode_bitmask_array(
            fields["scaling"], np.float64, len(FIXED_FEATURE_NAMES) + len(texts), 2
        )
        scaling[:, 1] += 1
        if scaling[:, 1].min() <= 0 or abs(scaling).max() > 1e31:
            raise AutomataError("the shift or scale of a numeric feature is out of range")
        self._set_names(
            [(keys[index], text) for index, text in zip(groups, texts, strict=True)], scaling
        )


def _compute_scaling(matrix: FeatureMatrix, n_features: int) -> Float64Array:
    """Return the shift and scale of each feature.

    Numeric features present in every token are standardized. Other numeric features are scaled to a
    root mean square of 1 if theirs is larger.
    """
    scaling = np.tile([0.0, 1.0], (n_features, 1))
    if matrix.values is None:
        return scaling
    is_number = np.zeros(n_features, bool)
    is_number[matrix.features[(matrix.values != 1) & (matrix.values != 0)]] = True
    entries = is_number[matrix.features]
    features = matrix.features[entries]
    values = matrix.values[entries].astype(np.float64)
    counts = np.bincount(features, minlength=n_features).clip(1)
    is_dense = counts == len(matrix.offsets) - 1
    shifts = np.where(is_dense, np.bincount(features, values, n_features) / counts, 0)
    deviations = np.sqrt(
        np.bincount(features, (values - shifts[features]) ** 2, n_features) / counts
    )
    scales = np.where(deviations > np.where(is_dense, 1e-6, 1), deviations, 1)
    # Rounding to float32 makes the scales survive serialization, which subtracts 1 from each.
    scaling[is_number] = np.column_stack([shifts, scales]).astype(np.float32)[is_number]
    return scaling


def create_features(
    token_format: TokenFormat,
    columns: Sequence[str] | None,
    texts: Sequence[str] | None,
    mark_boundaries: bool = True,
) -> Features:
    """Return an empty feature index. `texts` are the templates, or the dict keys to select."""
    if token_format == "dict":
        return DictFeatures(texts, mark_boundaries)
    return TemplateFeatures(token_format, columns, texts or [], mark_boundaries)


def load_features(fields: dict[str, Any]) -> Features:
    """Validate `fields`, a result of `Features.to_dict`, and return the feature index."""
    token_format = fields["form"]
    mark_boundaries = bool(fields["ends"])
    features: DictFeatures | TemplateFeatures
    if token_format == "dict":
        features = DictFeatures(None, mark_boundaries)
    elif token_format == "value" or type(token_format) is int:
        texts = check_strings("templates", fields["templates"])
        features = TemplateFeatures(
            token_format, check_strings("columns", fields["columns"]), texts, mark_boundaries
        )
    else:
        raise AutomataError(
            f"unknown token format {truncate_repr(token_format)}; expected 'dict', 'value' or a "
            f"column count"
        )
    features.restore_fields(fields)
    return features
