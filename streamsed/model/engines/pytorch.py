"""The PyTorch engine, on the CPU or a CUDA card."""

import math
from collections.abc import Callable, Sequence

import safetensors.torch
import torch
from torch import Tensor, nn

from streamsed.model.engines.base import Inference
from streamsed.model.folder import FILTERS_KEY, WEIGHTS_FILE, Model, reading_model
from streamsed.model.networks.multi_scale import build_network
from streamsed.model.networks.network import Network
from streamsed.model.networks.step import Step
from streamsed.units import Floats


def load_networks(model: Model) -> list[Network]:
    spec = model.spec
    with reading_model(model.folder):
        members = [
            build_network(spec.architecture, spec.features.bands, spec.outputs)
            for _ in range(spec.members)
        ]
        weights = safetensors.torch.load_file(model.folder / WEIGHTS_FILE)
        del weights[FILTERS_KEY]
        nn.ModuleList(members).load_state_dict(weights)
    return [member.eval() for member in members]


class TorchEngine:
    """State stays on the device, and a step is one transfer each way.

    Each source is one row of the upload: its slot, its `valid` flags and its frames. Batches are
    padded to a power of two with a spare slot, so that a few CUDA graphs serve all live steps.
    """

    def __init__(
        self, model: Model, slots: int, threads: int, device: str, half_precision: bool
    ) -> None:
        torch.set_num_threads(threads)
        self._device = torch.device(device)
        self._on_card = self._device.type == "cuda"
        self.max_slices = 1024 if self._on_card else 64
        self._half_precision = half_precision
        self._spec = model.spec
        self._step = Step(load_networks(model)).to(self._device)
        self._spare_slot = slots
        self._states = torch.zeros(slots + 1, self._step.state_size, device=self._device)
        self._staging: dict[str, Tensor] = {}
        self._graphs: dict[int, Callable[[Tensor], Tensor]] = {}

    @torch.no_grad()
    def step(self, slots: Sequence[int], log_mel: Floats, valid: Floats) -> Inference:
        count, frames, bands = log_mel.shape
        live = (
            frames == self._spec.architecture.frames_per_slice and self._spec.architecture.streams
        )
        rows = 1 << (count - 1).bit_length() if live else count
        upload = self._staged("upload", (rows, 1 + frames + frames * bands))
        packed = upload.numpy()
        packed[count:] = 0
        packed[count:, 0] = self._spare_slot
        packed[:count, 0] = slots
        packed[:count, 1 : 1 + frames] = valid
        packed[:count, 1 + frames :] = log_mel.reshape(count, -1)
        if live and self._on_card:
            if rows not in self._graphs:
                self._graphs[rows] = self._capture(upload.shape)
            result = self._graphs[rows](upload)
        else:
            result = self._advance(upload.to(self._device, non_blocking=True))
        download = self._staged("download", result.shape).copy_(result)  # waits for the card
        answer = download.numpy()[:count].copy()
        shape = 2, self._spec.members, self._spec.outputs
        width = math.prod(shape)
        return Inference(answer[..., :width].reshape(count, -1, *shape), answer[..., width:])

    def reset(self, slot: int) -> None:
        self._states[slot] = 0

    def _staged(self, name: str, shape: Sequence[int]) -> Tensor:
        size = math.prod(shape)
        if name not in self._staging or len(self._staging[name]) < size:
            self._staging[name] = torch.empty(size, pin_memory=self._on_card)
        return self._staging[name][:size].view(*shape)

    def _advance(self, packed: Tensor) -> Tensor:
        frames = (packed.shape[1] - 1) // (1 + self._step.bands)
        slots = packed[:, 0].long()
        log_mel = packed[:, 1 + frames :].reshape(len(packed), frames, -1)
        with (
            torch.autocast(
                self._device.type, torch.float16, self._half_precision, cache_enabled=False
            ),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),  # TF32 keeps three digits
        ):
            outputs, embedding, states = self._step(
                log_mel, packed[:, 1 : 1 + frames], self._states[slots]
            )
        self._states.index_copy_(0, slots, states.float())
        return torch.cat([outputs.float(), embedding.float()], 2)

    def _capture(self, shape: Sequence[int]) -> Callable[[Tensor], Tensor]:
        packed = torch.zeros(*shape, device=self._device)
        packed[:, 0] = self._spare_slot  # warming up must not advance a real source
        side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self._advance(packed)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = self._advance(packed)

        def replay(upload: Tensor) -> Tensor:
            packed.copy_(upload, non_blocking=True)
            graph.replay()
            return result

        return replay
