"""Validation of the training data of the passive learners."""

from automata.data import Alphabet, Data, Traces
from automata.data.datasets import require_data
from automata.machines.moore import has_boolean_labels
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.limits import MAX_LEARNED_SYMBOLS


def require_learnable(data: object) -> Data:
    """Return `data`; raise AutomataError if it is empty or is a `Sample` with only one label."""
    data = require_data(data)
    location = f"{data.origin.path}: " if data.origin else ""
    codes = data.observation_codes
    if not len(codes):
        raise AutomataError(f"{location}there is nothing to learn from: the data is empty")
    if not isinstance(data, Traces) and (codes == codes[0]).all():
        raise AutomataError(
            f"{location}every word has the label {truncate_repr(data[0][1])}, so a one-state "
            f"model is consistent with the sample. Add words with another label, or learn the "
            f"words as an event log: label them True and call infer with its default options, "
            f"or use alergia"
        )
    require_few_symbols(data.actions, data.observations)
    return data


def require_few_symbols(*alphabets: Alphabet) -> None:
    """Raise LimitError if an alphabet exceeds the kernels' 16-bit symbol codes."""
    for alphabet in alphabets:
        if len(alphabet) > MAX_LEARNED_SYMBOLS:
            raise LimitError(
                f"{len(alphabet):,} distinct {alphabet.role}s are over the limit of "
                f"{MAX_LEARNED_SYMBOLS:,}; map values such as times and ids to a few symbols"
            )


def get_state_representations(data: Data) -> tuple[str, ...]:
    """Return the names of the state machine representations that apply to `data`."""
    if isinstance(data, Traces):
        return "pomdp", "mealy"
    return ("dfa", "moore") if has_boolean_labels(data.labels) else ("moore",)
