"""Whether a data set's target holds classes, amounts or several labels."""

import numpy as np

from netsim.data.given import Labels
from netsim.data.inputs import ArrayInputs
from netsim.data.settings import DataSettings
from netsim.data.source import Source
from netsim.data.table_columns import pick
from netsim.errors import InputError

_MOST_INFERRED_CLASSES = 20
_MOST_CLASSES = 10_000


def settle_task(source: Source, settings: DataSettings) -> None:
    """Decide whether the target holds classes or amounts, and say why."""
    target, given = source.target, source.given
    if given and not source.single:
        settings.refuse(("relabel",), "samples with several labels")
        source.task = (
            "regression" if settings.task == "regression" else _task_of_several(given.labels, settings)
        )
        source.notes.append(
            f"task: {source.task}, with labels of shape {given.labels.shape or 'that varies'}"
        )
        return
    if not (np.abs(target.values) <= np.finfo(np.float32).max).all():
        raise InputError(f"`{target.name}` has values that are missing or infinite; remove those samples")
    task, reason = (settings.task, "data.task says so") if settings.task else _infer_task(source, settings)
    if task == "regression":
        if target.categories is not None:
            raise InputError(
                f"data.task is regression, but `{target.name}` holds text such as {target.categories[0]!r}; "
                "choose a numeric target, or remove `task`"
            )
        settings.refuse(("relabel",), "regression")
        source.task = task
        source.notes.append(f"task: regression of `{target.name}`, as {reason}")
        return
    target = target.as_categories()
    names = list(target.categories or ())
    renames = {pick(old, names, "data.relabel", "class"): new for old, new in settings.relabel.items()}
    source.target = target.renamed([renames.get(name, name) for name in names])
    classes, samples = len(source.classes), len(target.values)
    if classes < 2:
        raise InputError(
            f"`{target.name}` is always {source.classes[0]!r}; learning needs two classes or more"
        )
    if given and (settings.relabel or given.raw_labels.dtype.kind == "U"):
        given.codes = source.labels
    if classes > min(_MOST_CLASSES, max(_MOST_INFERRED_CLASSES, samples / 2)) and not _of_tokens(source):
        raise InputError(
            f"`{target.name}` has {classes:,} different values in {samples:,} samples, too many for classes; "
            'choose another target, or for numbers set task = "regression"'
        )
    source.notes.append(f"task: classification of `{target.name}`, as {reason}")


def _task_of_several(labels: Labels, settings: DataSettings) -> str:
    one_row = labels.shape is not None and len(labels.shape) == 1
    if labels.binary and (one_row or not labels.integer):
        return "multi-label"
    return "classification" if labels.integer or labels.shares or settings.task else "regression"


def _of_tokens(source: Source) -> bool:
    return bool(source.given and source.given.tokens and source.given.labels.integer)


def _infer_task(source: Source, settings: DataSettings) -> tuple[str, str]:
    target = source.target
    if target.categories is not None or settings.relabel:
        return "classification", "it holds labels"
    if _of_tokens(source):
        return "classification", "it is a whole number, as the inputs are"
    distinct = np.unique(target.values)
    whole = bool((distinct == np.rint(distinct)).all())
    # Counts and prices skip values; classes are numbered one after another.
    numbered = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    few = len(distinct) <= _MOST_INFERRED_CLASSES or (
        numbered
        and (isinstance(source.inputs, ArrayInputs) or bool(source.given and source.given.labels.integer))
    )
    if len(distinct) <= 2 or (whole and few and (numbered or 2 * len(distinct) <= len(target.values))):
        return "classification", f'it has only {len(distinct)} values (task = "regression" overrides this)'
    return (
        "regression",
        f'it has {len(distinct):,} different numbers (task = "classification" overrides this)',
    )
