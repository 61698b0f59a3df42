"""The report that ``automata score`` prints for a stochastic model."""

from typing import Any

import numpy as np

from automata.cli.failure_report import print_failures, print_table
from automata.cli.output import print_json, print_result
from automata.cli.sequence_io import SequenceFile
from automata.machines.base import find_first_steps
from automata.runtime.arrays import BoolArray
from automata.runtime.errors import format_count
from automata.stochastic import SequenceModel
from automata.stochastic.batches import SequenceBatch


def print_likelihood_report(
    model: SequenceModel,
    sequence_file: SequenceFile,
    n_worst: int,
    max_failures: int,
    as_json: bool,
) -> None:
    """Print the likelihood, the failed sequences, and the least likely sequences and steps."""
    batch = sequence_file.match_symbols(model)
    log_likelihoods = model.score_samples(batch)
    lengths = batch.lengths + getattr(model, "has_ends", False)
    # Normalize by length; otherwise the longest sequences would always be the least likely.
    mean_scores = log_likelihoods / np.maximum(lengths, 1)
    is_possible = np.isfinite(log_likelihoods)
    sequences = [
        {
            "sequence": sequence_file.get_sequence_id(index),
            "line": sequence_file.get_line_number(index, 0),
            "steps": int(batch.lengths[index]),
            "per_step": float(mean_scores[index]),
        }
        for index in np.argsort(mean_scores, kind="stable")[:n_worst].tolist()
    ]
    steps = [
        {
            "sequence": sequence_file.get_sequence_id(index),
            "line": sequence_file.get_line_number(index, step),
            "step": step + 1,
            "log_probability": value,
            "event": sequence_file.format_step(index, step),
        }
        for index, step, value in model.least_likely(batch, n_worst)
    ]
    failures = _describe_failures(model, sequence_file, batch, is_possible)
    if as_json:
        fields = {"log_likelihood": float(log_likelihoods.sum()), "sequences": len(batch)}
        fields |= {"steps": batch.n_steps, "impossible": int(np.sum(~is_possible))}
        least_likely_fields = {"least_likely_sequences": sequences, "least_likely_steps": steps}
        print_json(
            _replace_infinities(
                fields
                | least_likely_fields
                | {"failures": failures, "by_sequence": log_likelihoods.tolist()}
            )
        )
        return
    if not is_possible.all():
        suffix = " Without them:" if is_possible.any() else ""
        print_result(f"Impossible: {np.sum(~is_possible):,} of {len(batch):,} sequences.{suffix}")
    if is_possible.any():
        total = log_likelihoods[is_possible].sum()
        n_steps = batch.lengths[is_possible].sum()
        print_result(
            f"Log-likelihood {total:,.1f} over "
            f"{format_count(int(is_possible.sum()), 'sequence')} and "
            f"{format_count(int(n_steps), 'step')}: {total / max(int(n_steps), 1):.4f} a step"
        )
    print_failures(f"Failed sequences: {len(failures):,} of {len(batch):,}", failures, max_failures)
    print_table("Least likely sequences", sequences)
    print_table("Least likely steps", steps)


def _describe_failures(
    model: SequenceModel, sequence_file: SequenceFile, batch: SequenceBatch, is_possible: BoolArray
) -> list[dict[str, Any]]:
    """Return the id, line, 1-based step and cause of each sequence's failure.

    That is its first impossible step or, in a possible sequence, its first unseen transition.
    """
    is_unseen = model._flag_unseen_steps(batch)
    if is_unseen is None and is_possible.all():
        return []
    log_probabilities, offsets = model._score_flat(batch)
    is_failed = np.isneginf(log_probabilities)
    if is_unseen is not None:
        is_failed |= is_unseen & np.repeat(is_possible, np.diff(offsets))
    sequences, steps = find_first_steps(is_failed, offsets)
    symbols, actions, _ = model.signature
    rows = []
    for sequence, step in zip(sequences.tolist(), steps.tolist(), strict=True):
        index = batch.offsets[sequence] + step
        reason = "unseen transition" if is_possible[sequence] else "probability 0"
        if step < batch.lengths[sequence]:
            codes = batch.action_codes
            if codes is not None and batch.actions[codes[index]] not in actions:
                reason = "unknown action"
            elif symbols and batch.symbols[batch.codes[index]] not in symbols:
                reason = f"unknown {symbols.role}"
        location = {
            "sequence": sequence_file.get_sequence_id(sequence),
            "line": sequence_file.get_line_number(sequence, step),
        }
        rows.append(
            location
            | {
                "step": step + 1,
                "event": sequence_file.format_step(sequence, step),
                "reason": reason,
            }
        )
    return rows


def _replace_infinities(value: Any) -> Any:
    """Replace -inf, which JSON lacks, by None throughout `value`."""
    if isinstance(value, dict):
        return {key: _replace_infinities(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_replace_infinities, value))
    return None if value == -np.inf else value
