"""The training loop for scenes: first any teacher, then the streaming network."""

import copy
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn, update_bn

from streamsed.audio.conditioning import Floats
from streamsed.networks.network import Network
from streamsed.progress import progress
from streamsed.training.recipes import Recipe, SceneTraining
from streamsed.training.run import Run
from streamsed.training.scenes.mixer import Mixer, Scene
from streamsed.training.scenes.objective import Batch, Objective, optimiser_for
from streamsed.training.scenes.scoring import quick_look
from streamsed.training.scenes.validation import Validation
from streamsed.training.teachers.loading import TeacherError
from streamsed.training.teachers.resnet import ResNetTeacher

log = logging.getLogger(__name__)

_WARM_UP_SHARE = 0.04
_MAX_WARM_UP_STEPS = 120
_MAX_AVERAGED_STEPS = 150
_TEACHER_LEARNING_RATE = 0.001
_TEACHER_SHARE = 0.5  # of each batch, since the teacher costs more than its pupil
_NORM_BATCHES = 12


class Schedule(NamedTuple):
    epochs: int
    steady_epochs: int  # at the full learning rate, which then falls to nothing
    learning_rate: float
    batch_size: int


class Fitted(NamedTuple):
    network: Network
    validated: Network  # as it was before it heard the held-out recordings


class Loop:
    def __init__(
        self,
        recipe: Recipe,
        training: SceneTraining,
        labels: Sequence[str],
        mixer: Mixer,
        validation: Validation,
        run: Run,
        identity: str,
    ) -> None:
        self._recipe, self._training, self._labels = recipe, training, labels
        self._mixer, self._validation, self._run, self._identity = mixer, validation, run, identity

    def fit(self) -> Fitted:
        """Train, or go on from the checkpoints. The weights are a running average."""
        recipe, refit_epochs = self._recipe, self._training.refit_epochs
        teacher = self._teacher() if self._training.teachers.resnet else None
        torch.manual_seed(recipe.seed)
        network = Network(recipe.architecture, recipe.features.bands, len(self._labels))
        schedule = Schedule(
            recipe.epochs + refit_epochs,
            recipe.epochs if refit_epochs else 0,
            recipe.learning_rate,
            recipe.batch_size,
        )
        validated = copy.deepcopy(network).to(self._run.device)

        def before_epoch(epoch: int, average: nn.Module) -> None:
            if epoch == recipe.epochs:
                validated.load_state_dict(average.state_dict())
            if epoch >= recipe.epochs:
                self._mixer.sampler.admit_held_out()

        final = self._train(network, schedule, "", teacher, {"validated": validated}, before_epoch)
        assert isinstance(final, Network)
        # Scenes are still drawn after this, also by a run that resumed with no epoch left.
        if refit_epochs:
            self._mixer.sampler.admit_held_out()
        self._mixer.sampler.refresh()
        return Fitted(final, validated.eval() if refit_epochs else final)

    def _teacher(self) -> ResNetTeacher | None:
        recipe, teachers = self._recipe, self._training.teachers
        torch.manual_seed(recipe.seed)
        try:
            network = ResNetTeacher(
                teachers.resnet,
                recipe.features.bands,
                recipe.architecture.frames_per_slice,
                len(self._labels),
            )
        except TeacherError as error:
            log.warning("training without the ResNet, so it will hear less well: %s", error)
            return None
        batch_size = math.ceil(recipe.batch_size * _TEACHER_SHARE)
        schedule = Schedule(teachers.resnet_epochs, 0, _TEACHER_LEARNING_RATE, batch_size)
        teacher = self._train(network, schedule, "teacher-", None, {}, lambda *_: None)
        assert isinstance(teacher, ResNetTeacher)
        return teacher.requires_grad_(False)

    def _train(
        self,
        network: Network | ResNetTeacher,
        schedule: Schedule,
        stage: str,
        teacher: ResNetTeacher | None,
        also_saved: dict[str, nn.Module],
        before_epoch: Callable[[int, nn.Module], None],
    ) -> nn.Module:
        run, mixer, training = self._run, self._mixer, self._training
        rng = np.random.default_rng(self._recipe.seed)
        sample = torch.cat([batch.log_mel.flatten(0, 1) for batch in self._batches(4, 16, rng)])
        network.mean_db[:], network.deviation_db[:] = sample.mean(0), sample.std()
        teacher_width = teacher.trunk_width if teacher else 0
        objective = Objective(network, len(self._labels), mixer, training, teacher_width)
        objective.to(run.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        steps = schedule.epochs * training.steps_per_epoch
        decay = 1 - 1 / np.clip(steps / 40, 1, _MAX_AVERAGED_STEPS)
        blend = get_ema_multi_avg_fn(float(decay))  # type: ignore[no-untyped-call]
        average = AveragedModel(network, multi_avg_fn=blend, use_buffers=True)
        optimiser = optimiser_for(objective, schedule.learning_rate, training.weight_decay)
        parts = {
            "objective": objective,
            "average": average,
            "optimiser": optimiser,
            "sampler": mixer.sampler,
            **also_saved,
        }
        run.resume(self._identity, parts, stage)
        parallel = run.parallel(objective)
        for epoch in range(len(run.history), schedule.epochs):
            before_epoch(epoch, average.module)
            if epoch >= self._recipe.epochs:  # it has not heard the recordings that now join
                teacher = None
            # Seeded by epoch, so that a resumed run equals an unbroken one.
            rng = np.random.default_rng([self._recipe.seed, epoch, run.rank, *stage.encode()])
            torch.manual_seed(rng.integers(2**31))
            losses, size = [], math.ceil(schedule.batch_size / run.world_size)
            first_step = epoch * training.steps_per_epoch
            for step in progress(
                range(first_step, first_step + training.steps_per_epoch),
                f"{stage}epoch {epoch + 1}",
            ):
                for group in optimiser.param_groups:
                    group["lr"] = _learning_rate(schedule, step + 1, training.steps_per_epoch)
                mixer.sampler.refresh()
                scenes = [mixer.scene(rng) for _ in range(size)]
                batch = _stacked(scenes, run.device)
                with run.mixed_precision():
                    seen = batch.log_mel[: math.ceil(size * _TEACHER_SHARE)]
                    loss, scores = parallel(batch, teacher(seen) if teacher else None)
                run.descend(loss, optimiser, max_norm=3.0)
                average.update_parameters(network)
                _record_mistakes(mixer, scenes, scores.float().cpu().numpy())
                losses.append(loss.item())
            # Averaged weights are smaller than those that the averaged statistics came from.
            update_bn(self._batches(_NORM_BATCHES, size, rng), average.module)
            figures = {"loss": float(np.mean(losses))}
            if run.leads:
                figures |= quick_look(average.module, self._validation, self._labels)
            run.finish_epoch(figures, schedule.epochs, parts)
        return average.module.eval()

    def _batches(self, count: int, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        for _ in range(count):
            yield _stacked([self._mixer.scene(rng) for _ in range(size)], self._run.device)


def _stacked(scenes: Sequence[Scene], device: torch.device) -> Batch:
    columns = (np.stack([getattr(scene, field) for scene in scenes]) for field in Batch._fields)
    return Batch(*(torch.from_numpy(column).to(device) for column in columns))


def _learning_rate(schedule: Schedule, step: int, steps_per_epoch: int) -> float:
    steps, steady_steps = (
        schedule.epochs * steps_per_epoch,
        schedule.steady_epochs * steps_per_epoch,
    )
    rising = step / min(_WARM_UP_SHARE * steps, _MAX_WARM_UP_STEPS)
    falling = max(0.01, (steps - step) / (steps - steady_steps))
    return schedule.learning_rate * min(rising, 1, falling)


def _record_mistakes(mixer: Mixer, scenes: Sequence[Scene], scores: Floats) -> None:
    for scene, scored in zip(scenes, scores, strict=True):
        false_scores = (scored * scene.weights * (1 - scene.targets)).max(1)
        for sound, first, end in scene.placed:
            mixer.sampler.record(sound, false_scores[first:end].max())
