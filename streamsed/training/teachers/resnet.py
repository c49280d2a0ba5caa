"""A ResNet from ImageNet, which hears each scene whole, as a teacher for the streaming network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsed.networks.network import Slices
from streamsed.training.teachers.loading import pretrained

_STAGES = 3  # a fourth would leave two bands, and a row for every 0.64 s
_STRIDE = 16
_FLOOR_FRAMES = 65


class ResNetTeacher(nn.Module):
    mean_db: Tensor
    deviation_db: Tensor
    trunk_width = 320

    def __init__(self, model: str, bands: int, frames_per_slice: int, labels: int) -> None:
        super().__init__()
        self.register_buffer("mean_db", torch.zeros(bands))
        self.register_buffer("deviation_db", torch.ones(bands))
        self._frames_per_slice = frames_per_slice
        resnet = pretrained("ResNetModel", model).train()
        self.trunk = nn.Sequential(resnet.embedder, *resnet.encoder.stages[:_STAGES])
        width = resnet.config.hidden_sizes[_STAGES - 1] * -(-bands // _STRIDE)
        self.merge = nn.Sequential(
            nn.Conv1d(width, self.trunk_width, 1, bias=False),
            nn.BatchNorm1d(self.trunk_width),
            nn.ReLU(),
        )
        self.output = nn.Linear(self.trunk_width, 2 * labels)
        nn.init.constant_(self.output.bias[:labels], -3.0)

    def forward(self, log_mel: Tensor) -> Slices:
        rows = ((log_mel - self.mean_db) / self.deviation_db).mT
        coarse = functional.avg_pool1d(rows, 4)
        floor = -functional.max_pool1d(-coarse, _FLOOR_FRAMES // 4 + 1, 1, _FLOOR_FRAMES // 8)
        over_floor = rows - functional.interpolate(floor, rows.shape[2])
        over_mean = rows - rows.mean(1, keepdim=True)
        image = torch.stack([rows, 2 * over_floor - 1, 1.5 * over_mean], 1)
        merged = self.merge(self.trunk(image.to(memory_format=torch.channels_last)).flatten(1, 2))
        slices = functional.interpolate(
            merged, log_mel.shape[1] // self._frames_per_slice, mode="linear"
        )
        logits, attention_logits = self.output(slices.mT).chunk(2, 2)
        return Slices(logits, attention_logits, [slices.unsqueeze(3)])
