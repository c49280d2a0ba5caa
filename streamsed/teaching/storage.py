"""The files that teaching adds to a model folder."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from streamsed.model import folder as folders
from streamsed.model.folder import Label, Model
from streamsed.teaching.lessons import Lesson


def read_lesson(model: Model, name: str) -> Lesson:
    """All that a taught label has been shown so far."""
    stored = _all_lessons(model)
    with folders.reading_model(model.folder):
        return Lesson(*(stored[f"{name}/{field}"] for field in Lesson._fields))


def _all_lessons(model: Model) -> dict[str, np.ndarray]:
    if not model.taught:
        return {}
    with folders.reading_model(model.folder):
        return safetensors.numpy.load_file(model.folder / folders.LESSONS_FILE)


def write_taught(
    model: Model,
    label: Label,
    weights: dict[str, np.ndarray],
    lesson: Lesson | None,
    out: Path,
    check: Callable[[Model], None],
) -> None:
    """A copy of `model` with this label's weights. It appears whole, if `check` raises nothing."""
    head = {f"{label.name}/{part}": array for part, array in weights.items()}
    lessons = _all_lessons(model)
    if lesson:
        compact = lesson._replace(
            points=lesson.points.astype(np.float16), logits=lesson.logits.astype(np.float16)
        )
        lessons |= {f"{label.name}/{field}": rows for field, rows in compact._asdict().items()}
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".teach-", dir=out.parent) as scratch:
        (draft := Path(scratch) / "model").mkdir()
        for name in (folders.WEIGHTS_FILE, folders.GRAPH_FILE, folders.NEGATIVES_FILE):
            shutil.copyfile(model.folder / name, draft / name)
        (draft / folders.TAUGHT_FILE).write_bytes(safetensors.numpy.save(model.taught | head))
        (draft / folders.LESSONS_FILE).write_bytes(safetensors.numpy.save(lessons))
        card = model.folder / folders.CARD_FILE
        note = (
            f"This copy was taught `{label.name}` from its user's recordings. "
            "Figures below do not cover that.\n\n"
        )
        (draft / folders.CARD_FILE).write_bytes(
            note.encode() + (card.read_bytes() if card.exists() else b"")
        )
        labels = {known.name: known for known in model.spec.labels} | {label.name: label}
        folders.write_spec(
            msgspec.structs.replace(model.spec, labels=tuple(labels.values())), draft
        )
        check(folders.load_model(draft))
        draft.replace(out)
