"""The heads of the paper's baselines: GCNN's sigmoid layer, and GCRNN's GRU before it."""

from torch import Tensor, nn

from streamsed.model.networks.convolutions import Stream, fold_bands


class PlainHead(nn.Module):
    def __init__(self, inputs: int, labels: int, gru_units: int | None) -> None:
        super().__init__()
        self.gru: nn.Module | None = None
        self.width = inputs
        if gru_units:
            self.gru = nn.GRU(inputs, gru_units, batch_first=True, bidirectional=True)
            self.width = 2 * gru_units
        self.output = nn.Linear(self.width, labels)

    def forward(self, rows: Tensor, stream: Stream | None) -> tuple[Tensor, Tensor]:
        """Logits [batch, slice, label], and the slices [batch, slice, width] for attention."""
        slices = fold_bands(rows).squeeze(1)
        if self.gru is not None:
            slices, _ = self.gru(slices)
        return self.output(slices), slices
