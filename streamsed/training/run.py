"""What both kinds of training share: the device, the other processes, and checkpoints."""

import contextlib
import json
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn

from streamsed.errors import StreamsedError, UsageError

log = logging.getLogger(__name__)


def cpu_has_bfloat16() -> bool:
    """Elsewhere it is emulated, and slower than float32."""
    # Older versions cannot tell.
    flags: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(flags.get("avx512_bf16") or flags.get("amx_bf16"))


class Run:
    """One process's part in a training run. Under torchrun there are several, and rank 0 writes."""

    def __init__(self, out: Path, device: str) -> None:
        self.folder = out / "training"
        self.history: list[dict[str, float]] = []  # one entry for each finished epoch
        self.rank = int(os.environ.get("RANK", 0))
        self.world_size = int(os.environ.get("WORLD_SIZE", 1))
        if device == "cuda" and not torch.cuda.is_available():
            raise StreamsedError("PyTorch finds no CUDA card; use --device cpu")
        self.device = torch.device("cpu")
        if device != "cpu" and torch.cuda.is_available():
            self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            torch.cuda.set_device(self.device)
        self._on_card = self.device.type == "cuda"
        self._scaler = torch.amp.GradScaler(self.device.type, enabled=self._on_card)
        self._identity = ""
        self.folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> "Run":
        if self.world_size > 1:
            from datetime import timedelta

            # The others wait while the first process extracts features, which can take hours.
            distributed.init_process_group(
                "nccl" if self._on_card else "gloo", timeout=timedelta(hours=12)
            )
        return self

    def __exit__(self, *_: object) -> None:
        if self.world_size > 1:
            distributed.destroy_process_group()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def spare_cores(self) -> int:
        """For preparing batches in forked processes. On the CPU, the network needs them all."""
        if not self._on_card or sys.platform != "linux":
            return 0
        cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return max(0, cores - 1)

    @contextlib.contextmanager
    def one_per_machine_first(self) -> Iterator[None]:
        """Let one process on each machine fill the cache before the others read it."""
        first = int(os.environ.get("LOCAL_RANK", 0)) == 0
        if self.world_size > 1 and not first:
            distributed.barrier()
        yield
        if self.world_size > 1 and first:
            distributed.barrier()

    def agreed(self, decision: bool) -> bool:
        """The leading process's decision."""
        decisions = [decision]
        if self.world_size > 1:
            distributed.broadcast_object_list(decisions)
        return decisions[0]

    def parallel(self, module: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(module) if self.world_size > 1 else module

    def mixed_precision(self) -> contextlib.AbstractContextManager[Any]:
        return torch.autocast(self.device.type, enabled=self._on_card or cpu_has_bfloat16())

    def descend(
        self, loss: Tensor, optimiser: torch.optim.Optimizer, max_norm: float | None = None
    ) -> None:
        optimiser.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss))
        if max_norm is not None:
            self._scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(
                [p for group in optimiser.param_groups for p in group["params"]], max_norm
            )
        self._scaler.step(optimiser)
        self._scaler.update()

    def resume(self, identity: str, parts: dict[str, Any]) -> None:
        """Load any checkpoint into `parts`. `identity` names the recipe and the data."""
        self._identity, self.history = identity, []
        path = self.folder / "checkpoint.pt"
        if not path.exists():
            return
        try:
            saved = torch.load(path, self.device, weights_only=True)
        except Exception as error:
            raise StreamsedError(f"{path} is damaged; delete it to start afresh") from error
        if saved["identity"] != identity:
            raise UsageError(
                f"{path} is from another recipe or other data; choose another --out, or delete it"
            )
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        self.history = saved["history"]
        log.info("resuming after epoch %d", len(self.history))

    def finish_epoch(self, figures: dict[str, float], epochs: int, parts: dict[str, Any]) -> None:
        self.history.append(figures)
        if not self.leads:
            return
        state = {name: part.state_dict() for name, part in parts.items()}
        draft = self.folder / "checkpoint.draft"
        torch.save({"identity": self._identity, "history": self.history, **state}, draft)
        draft.replace(self.folder / "checkpoint.pt")
        (self.folder / "history.json").write_text(json.dumps(self.history, indent=1))
        summary = ", ".join(
            f"{name.replace('_', ' ')} {value:.4f}" for name, value in figures.items()
        )
        log.info("epoch %d of %d: %s", len(self.history), epochs, summary)
