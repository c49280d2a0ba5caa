"""Taggers: other people's models, each of which scores a window of samples."""

import contextlib
import hashlib
import os
import re
import threading
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import soxr

from streamsed.config.schema import Sensitivity, TaggerSettings
from streamsed.errors import StreamsedError, require_extra
from streamsed.model.folder import LOUD, Label, Model, Traits
from streamsed.model.heads import sigmoid
from streamsed.model.rules import Rule
from streamsed.plumbing.files import read_text
from streamsed.plumbing.names import as_name
from streamsed.plumbing.tables import heading, plain, read_table
from streamsed.units import SAMPLE_RATE, Floats

# These were fitted to YAMNet by benchmarks/taggers.py. Shifts are in windows.
THRESHOLDS: dict[Sensitivity, float] = {"low": 0.2, "normal": 0.1, "high": 0.05}
ONSET_SHIFT, OFFSET_SHIFT = -0.33, -0.6
PEAK, MOST_GAIN = 0.1, 30.0  # to which each window is scaled

_MAX_FILE_BYTES, _MAX_LABELS_BYTES = 1 << 30, 1 << 20
_TFLITE_MARK = b"TFL3"

_first_use = threading.Lock()  # taken once, for good

# From a window at the tagger's own rate to each of its outputs.
Runner = Callable[[Floats], Sequence[np.ndarray]]


@dataclass(frozen=True, eq=False)
class Tagger:
    name: str
    settings: TaggerSettings
    checksum: str
    content: bytes
    columns: dict[str, list[int]]  # of its output, by label
    sample_rate: int
    window_samples: int  # at that rate
    output: int = 0  # which of them has the scores
    gives_logits: bool = False

    @property
    def window_s(self) -> float:
        return self.window_samples / self.sample_rate

    def open(self) -> Callable[[Floats], Floats]:
        """From a window at 16 kHz to its scores. Use it from one thread at a time."""
        run = _runner(self.content)

        def score(window: Floats) -> Floats:
            window = window - window.mean()
            window *= min(PEAK / max(float(np.abs(window).max()), 1e-9), MOST_GAIN)
            if self.sample_rate != SAMPLE_RATE:
                window = soxr.resample(window, SAMPLE_RATE, self.sample_rate)
                window = np.pad(window, (0, 2))[: self.window_samples]
            output = np.asarray(run(window)[self.output], np.float32)
            scores: Floats = output.reshape(-1, output.shape[-1]).max(0)  # over its own frames
            scores = np.nan_to_num(sigmoid(scores) if self.gives_logits else scores).clip(0, 1)
            # A tagger that is unsure names many classes at once, so they share a score of 1.
            return scores / max(1.0, float(scores.sum()))

        return score


def label_of(class_name: str) -> str:
    words = re.sub("['\u2019]", "", plain(class_name).partition(",")[0].lower())
    return as_name(re.sub(r"[\W_]+", "_", words).strip("_"))


def cause_of(error: Exception) -> str:
    """On one line, since a runtime's error can fill a page."""
    return " ".join(str(error).split())[:160]


def load_taggers(
    wanted: Mapping[str, TaggerSettings], folder: Path, loaded: Sequence[Tagger] = ()
) -> tuple[Tagger, ...]:
    """A relative path is looked for in `folder` first. Those that are `loaded` already are kept."""
    kept = {(tagger.name, tagger.settings): tagger for tagger in loaded}
    return tuple(kept.get((name, own)) or _load(name, own, folder) for name, own in wanted.items())


def offered_labels(model: Model, taggers: Sequence[Tagger]) -> dict[str, Tagger]:
    """The model's own label wins a clash, and then the first tagger."""
    offered: dict[str, Tagger] = {}
    taken = {label.name for label in model.spec.labels if label.evidence != "tagger"} | {LOUD}
    for tagger in taggers:
        for label in tagger.columns:
            if label not in taken:
                offered.setdefault(label, tagger)
    return offered


def with_taggers(model: Model, taggers: Sequence[Tagger], named: Collection[str]) -> Model:
    """With those of their labels that are `named`."""
    chosen = {label: own for label, own in offered_labels(model, taggers).items() if label in named}
    if not chosen:
        return model
    labels = [
        Label(label, _rules(tagger), traits=Traits(), evidence="tagger")
        for label, tagger in chosen.items()
    ]
    checksums = {f"tagger {tagger.name}": tagger.checksum for tagger in chosen.values()}
    spec = msgspec.structs.replace(
        model.spec, labels=(*model.spec.labels, *labels), sha256=model.spec.sha256 | checksums
    )
    return replace(model, spec=spec, taggers=chosen)


def _rules(tagger: Tagger) -> dict[Sensitivity, Rule]:
    return {
        sensitivity: Rule(
            on=on,
            off=on / 2,
            smoothing_s=tagger.window_s,  # so two windows must agree, unless one is very sure
            gap_s=max(1.0, tagger.window_s),
            onset_shift_s=ONSET_SHIFT * tagger.window_s,
            offset_shift_s=OFFSET_SHIFT * tagger.window_s,
        )
        for sensitivity, on in THRESHOLDS.items()
    }


def _load(name: str, settings: TaggerSettings, folder: Path) -> Tagger:
    path = _found(settings.file, folder)
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise StreamsedError(f"taggers.{name}: {path} is over 1 GB; check the path")
        content = path.read_bytes()
    except OSError as error:
        raise StreamsedError(
            f"taggers.{name}: cannot read {path} ({error.strerror}); check the path"
        ) from error
    is_tflite = content[4:8] == _TFLITE_MARK
    if is_tflite:
        require_extra("ai_edge_litert", "taggers", f"the tagger {name}")
    needed = [] if is_tflite else ["labels_file", "sample_rate", "window_s"]
    if missing := [setting for setting in needed if getattr(settings, setting) is None]:
        raise StreamsedError(
            f"taggers.{name}: {path} is no TFLite file; if it is an ONNX model, give its "
            f"{', '.join(missing)}"
        )
    labels_file = settings.labels_file and _found(settings.labels_file, folder)
    listed = _class_names(labels_file) if labels_file else None
    try:
        names, rate = listed or _names_within(path), settings.sample_rate or SAMPLE_RATE
        samples = round(settings.window_s * rate) if settings.window_s else _input_length(content)
        output, gives_logits = _probe(_runner(content), samples, len(names))
    except Exception as error:  # each library has errors of its own
        cause = cause_of(error)
        raise StreamsedError(
            f"taggers.{name}: {path} is damaged, or is no model that scores a waveform ({cause}); "
            "fetch it again, or check its settings"
        ) from error
    columns: dict[str, list[int]] = {}
    for column, class_name in enumerate(names):
        columns.setdefault(label_of(class_name), []).append(column)
    checksum = hashlib.sha256(content + repr((names, rate, samples)).encode()).hexdigest()
    return Tagger(name, settings, checksum, content, columns, rate, samples, output, gives_logits)


def _found(file: str, folder: Path) -> Path:
    path = Path(file).expanduser()
    return folder / path if (folder / path).exists() else path


def _class_names(path: Path) -> list[str]:
    """One on each line, or a table as AudioSet's, with a column `display_name`."""
    text = read_text(path, _MAX_LABELS_BYTES)
    rows = read_table(path) if re.search("(?i)display.?name", text) else []
    for number, row in enumerate(rows):
        if "displayname" in (headings := [heading(cell) for cell in row.cells]):
            column = headings.index("displayname")
            return [each.cells[column] for each in rows[number + 1 :] if each.cells[column:]]
    return _lines(text)


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _names_within(path: Path) -> list[str]:
    """A TFLite file with metadata is also a zip archive."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.filename.endswith(".txt") and member.file_size < _MAX_LABELS_BYTES:
                    return _lines(archive.read(member).decode())
    raise ValueError("it has no class names; give its labels_file")


def _probe(run: Runner, samples: int, classes: int) -> tuple[int, bool]:
    """Which output has a score for each class, and whether those are logits."""
    noise = np.random.default_rng(0).uniform(-PEAK, PEAK, samples).astype(np.float32)
    outputs = run(noise)
    for index, output in enumerate(outputs):
        if output.shape[-1:] == (classes,) and output.dtype.kind == "f":
            if not np.isfinite(output).all():
                raise ValueError("its scores are no numbers")
            return index, bool(output.min() < 0 or output.max() > 1)
    shapes = ", ".join(str(output.shape) for output in outputs)
    raise ValueError(f"there are {classes} class names, but its outputs are shaped {shapes}")


def _input_length(content: bytes) -> int:
    from ai_edge_litert.interpreter import Interpreter

    (waveform,) = Interpreter(model_content=content).get_input_details()
    if not SAMPLE_RATE // 10 <= (length := int(waveform["shape"][-1])) <= 10 * SAMPLE_RATE:
        raise ValueError(f"its input is shaped {tuple(waveform['shape'].tolist())}")
    return length


def _runner(content: bytes) -> Runner:
    return _tflite_runner(content) if content[4:8] == _TFLITE_MARK else _onnx_runner(content)


@contextlib.contextmanager
def _first_without_stderr() -> Iterator[None]:
    """LiteRT announces its first use on stderr, from C++, and has no switch for that."""
    if not _first_use.acquire(blocking=False):
        yield
        return
    with open(os.dup(2), "wb") as kept, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)


def _tflite_runner(content: bytes) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=content, num_threads=1)
    with _first_without_stderr():
        interpreter.allocate_tensors()
    (waveform,), outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run(window: Floats) -> list[np.ndarray]:
        interpreter.set_tensor(waveform["index"], window.reshape(waveform["shape"]))
        interpreter.invoke()
        return [interpreter.get_tensor(output["index"]) for output in outputs]

    return run


def _onnx_runner(content: bytes) -> Runner:
    from streamsed.model.engines.onnx import open_session

    session = open_session(content, threads=1)
    if len(inputs := session.get_inputs()) != 1:
        raise ValueError(f"it has {len(inputs)} inputs")
    shape = [1] * (len(inputs[0].shape) - 1) + [-1]
    return lambda window: session.run(None, {inputs[0].name: window.reshape(shape)})
