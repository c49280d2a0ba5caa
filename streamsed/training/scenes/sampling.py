"""Which sound goes into a scene next."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from streamsed.model.folder import MUSIC, SPEECH
from streamsed.training.recipes import LabelSettings, SceneTraining
from streamsed.training.scenes.bank import Sound
from streamsed.training.synthesis.signals import Random


class Sampler:
    """Draws labels about evenly, and unlabelled sounds by how much they fool the network."""

    def __init__(
        self, sounds: Sequence[Sound], training: SceneTraining, labels: Mapping[str, LabelSettings]
    ) -> None:
        self._training = training
        self._base = _base_weights(sounds)
        self._labelled = np.array([bool(sound.recording.labels) for sound in sounds])
        self._background = np.array([sound.recording.kind == "background" for sound in sounds])
        tables = [labels.get(sound.recording.category, LabelSettings()) for sound in sounds]
        self._chatter = np.array([table.everyday for table in tables])
        self._categories = np.array([sound.recording.category for sound in sounds])
        self._synthetic = np.array([bool(sound.synthetic_share) for sound in sounds])
        self._lasting = np.array([table.lasting for table in tables])
        self.hardness = np.full(len(sounds), 0.1, np.float32)  # mean highest false score
        self.refresh()

    def record(self, sound: int, false_score: float) -> None:
        self.hardness[sound] += 0.3 * (false_score - self.hardness[sound])

    def state_dict(self) -> dict[str, list[float]]:
        return {"hardness": self.hardness.tolist()}

    def load_state_dict(self, state: dict[str, list[float]]) -> None:
        self.hardness[:] = state["hardness"]

    def refresh(self) -> None:
        """Let the recorded scores take effect."""
        hard = self._base * (1 + self._training.hard_negative_weight * self.hardness)
        weights = {
            "labelled": self._base * self._labelled,
            # Steady sounds start and stop too, so they are also drawn as events.
            "unlabelled": hard * ~self._labelled * np.where(self._background, 0.4, 1),
            "background": self._base * self._background,
            "chatter": self._base * self._chatter,
            "lasting": self._base * self._lasting,
            # The parts of maskers. Few recordings are as featureless as a fan is.
            "noise": hard * self._background * np.where(self._synthetic, 2, 1),
            "clatter": hard * ~self._labelled * ~self._background,
            SPEECH: hard * (self._categories == SPEECH),
            MUSIC: hard * (self._categories == MUSIC),
        }
        self._cumulative = {name: np.cumsum(weight) for name, weight in weights.items()}

    def draw(self, role: str, rng: Random) -> int | None:
        """A sound's index, or None where the data has none for this role."""
        cumulative = self._cumulative[role]
        if not cumulative[-1]:
            return None
        return int(np.searchsorted(cumulative, rng.random() * cumulative[-1], "right"))


def _base_weights(sounds: Sequence[Sound]) -> np.ndarray:
    """A class counts more for each distinct recording, and little for more recordings of one."""
    members: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for index, sound in enumerate(sounds):
        members[sound.recording.category, bool(sound.recording.labels)].append(index)
    weights = np.zeros(len(sounds))
    for (_, labelled), indices in members.items():
        recorded = [index for index in indices if not sounds[index].synthetic_share]
        synthetic = [index for index in indices if sounds[index].synthetic_share]
        groups = Counter(sounds[index].recording.group for index in recorded)
        weights[recorded] = [groups[sounds[index].recording.group] ** -0.6 for index in recorded]
        # One large data set must not define a class.
        sizes = Counter(sounds[index].recording.data_set for index in recorded)
        weights[recorded] *= [
            sizes[sounds[index].recording.data_set] ** -0.35 for index in recorded
        ]
        weights[synthetic] = [sounds[index].synthetic_share for index in synthetic]
        if recorded:
            weights[recorded] *= max(0.05, 1 - weights[synthetic].sum()) / weights[recorded].sum()
        variety = max(len(groups), 40 if synthetic else 3)
        if labelled and synthetic and len(groups) < 10:  # its synthesiser has to cover every make
            variety = 250
        weights[indices] *= variety ** (0.25 if labelled else 0.5) / weights[indices].sum()
    return weights
