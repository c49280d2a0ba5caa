"""An alarm is a sound that goes on. Until it has, it is a beep.

No network can tell one beep of an oven from one of a smoke alarm, so it says only what the sound of
the moment is like.
"""

import numpy as np

from streamsed.detection.frames import Frames
from streamsed.detection.stages.base import Scores, Slots
from streamsed.detection.stages.episode import WAIT_S, Episode, Moment
from streamsed.detection.tracker import Sustained
from streamsed.model.folder import ALARM, BEEP, PHONE_RING, SMOKE_ALARM, Label, Spec
from streamsed.units import Floats

_NEW_TONE_S = 2.0  # how long after a new sound the network may still call it an alarm
_NETWORK_DELAY_S = 0.25
_VOICE_BANDS = 8  # that stand out. The network may take a robotic voice for no speech


def alarm_labels(spec: Spec) -> list[Label]:
    own = spec.labels[: spec.outputs]
    return [label for label in own if label.evidence == "lasting" or label.name == SMOKE_ALARM]


class Lasting:
    """Once a sound has gone on, no correction lowers its score, whichever release taught that."""

    def __init__(self, spec: Spec, slots: int) -> None:
        self._slice_s, self._slice_samples = spec.slice_s, spec.slice_samples
        self._labels = alarm_labels(spec)
        self._columns = [spec.names.index(label.name) for label in self._labels]
        self._heard = np.array([label.rules["high"].off for label in self._labels], np.float32)
        self._old_slices = np.zeros(slots, int)  # since anything was new
        self._episodes: dict[int, Episode] = {}

    def step(self, slots: Slots, frames: Frames, scores: Scores) -> None:
        is_recent = self._is_recent(slots, frames)
        sounds = np.maximum(
            scores.values[..., self._columns], scores.uncorrected[..., self._columns]
        )
        is_heard = (sounds >= self._heard).any(2) & is_recent
        for label in self._labels:
            scores[label.name][:] *= is_recent if label.evidence != "lasting" else False
            if label.name == SMOKE_ALARM and label.evidence == "lasting" and BEEP in scores:
                scores[BEEP][:] *= is_recent
        if not self._episodes and not is_heard.any():
            return
        for row, (slot, any_heard) in enumerate(zip(slots.tolist(), is_heard.any(1), strict=True)):
            if any_heard or slot in self._episodes:
                self._follow(slot, row, is_heard[row].tolist(), sounds[row], frames, scores)

    def _is_recent(self, slots: Slots, frames: Frames) -> np.ndarray:
        """[source, slice]: whether anything has lately stood over the room's background."""
        indices = np.arange(frames.is_new.shape[1])
        newest = np.where(frames.is_new.any(2), indices, -1 - self._old_slices[slots, None])
        old_slices = indices - np.maximum.accumulate(newest, axis=1)
        self._old_slices[slots] = old_slices[:, -1]
        is_recent: np.ndarray = old_slices <= _NEW_TONE_S / self._slice_s
        return is_recent

    def _follow(
        self,
        slot: int,
        row: int,
        is_heard: list[bool],
        sounds: Floats,
        frames: Frames,
        scores: Scores,
    ) -> None:
        episode, first = self._episodes.pop(slot, None), frames.starts[row] // self._slice_samples
        for index, number in enumerate(range(first, first + len(is_heard))):
            if episode and episode.is_over(number):
                episode = None
            moment = None
            if episode and episode.may_be_held(number):
                moment = self._moment(number, row, index, sounds, frames, scores)
                moment = episode.held(moment) or (moment if is_heard[index] else None)
            elif is_heard[index]:
                moment = self._moment(number, row, index, sounds, frames, scores)
            if moment:
                episode = episode or Episode(number, self._slice_s)
                start = index * self._slice_samples
                episode.hear(moment, frames.samples[row, start:][: self._slice_samples].copy())
                if episode.lasted_s >= WAIT_S:
                    self._raise(episode, sounds[index], scores, row, index)
            elif episode:
                episode.rest(int(np.count_nonzero(frames.is_new[row, index])) >= _VOICE_BANDS)
        if episode:
            self._episodes[slot] = episode

    def _moment(
        self, number: int, row: int, index: int, sounds: Floats, frames: Frames, scores: Scores
    ) -> Moment:
        """With copies, or an episode would keep whole batches alive."""
        sound = sounds[index].tolist()
        is_ring = PHONE_RING in scores and scores[PHONE_RING].item(row, index) > max(sound)
        log_mel, is_new = frames.by_slice[row, index], frames.is_new[row, index]
        return Moment(number, sound, is_ring, log_mel.copy(), is_new.copy())

    def _raise(self, episode: Episode, sound: Floats, scores: Scores, row: int, index: int) -> None:
        own = scores.values[row, index]
        for number, (label, column) in enumerate(zip(self._labels, self._columns, strict=True)):
            if label.evidence != "lasting":  # the smoke_alarm of an earlier release does not wait
                own[column] = sound[number]
            elif episode.is_alarm and (label.name != SMOKE_ALARM or episode.may_be_smoke):
                # A smoke alarm is an alarm.
                own[column] = max(episode.scores) if label.name == ALARM else episode.scores[number]
                lasted_s = episode.lasted_s + _NETWORK_DELAY_S
                scores.sustained[row][index, label.name] = Sustained(lasted_s)
                if BEEP in scores and own[column] >= label.rules["low"].on:
                    own[scores.columns[BEEP]] = 0

    def skip(self, slots: Slots, seconds: float) -> None:
        """To an episode, a gap is a rest."""

    def reset(self, slots: Slots) -> None:
        self._old_slices[slots] = np.iinfo(np.int32).max
        for slot in slots.tolist():
            self._episodes.pop(slot, None)
