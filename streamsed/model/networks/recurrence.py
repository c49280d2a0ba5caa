"""A small recurrent layer, with which the capsules know what came before their window."""

import torch
from torch import Tensor, nn

from streamsed.model.networks.convolutions import Stream, fold_bands


class Recurrence(nn.Module):
    """It adds nothing at first, so it can be put into a network that is already trained."""

    def __init__(self, width: int, units: int) -> None:
        super().__init__()
        self.gru: nn.Module = nn.GRU(width, units, batch_first=True)
        self.output = nn.Linear(units, width)
        nn.init.zeros_(self.output.weight)

    def forward(self, rows: Tensor, stream: Stream | None) -> Tensor:
        """[batch, channel, time, band] to the same."""
        earlier = stream.recall() if stream else None
        # In half precision, errors would add up from slice to slice.
        with torch.autocast(rows.device.type, enabled=False):
            slices = fold_bands(rows).squeeze(1).float()
            states, last = self.gru(slices, None if earlier is None else earlier[None].contiguous())
            added: Tensor = self.output(states)
        if stream:
            stream.state.append(last[0])
        return rows + torch.unflatten(added, 2, (rows.shape[3], rows.shape[1])).permute(0, 3, 1, 2)
