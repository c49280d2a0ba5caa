"""Choosing an engine and a device, and importing no more than they need."""

import importlib.util
import logging
import warnings
from pathlib import Path

from streamsed.config.schema import Compute
from streamsed.errors import StreamsedError, UsageError, require_extra
from streamsed.model.engines.base import Engine
from streamsed.model.engines.window import WindowEngine
from streamsed.model.folder import Model

log = logging.getLogger(__name__)

_NVIDIA_DRIVER_FILES = (
    "/proc/driver/nvidia/version",
    "/usr/lib/wsl/lib/libcuda.so.1",
    "C:/Windows/System32/nvcuda.dll",
)


def open_engine(model: Model, compute: Compute, slots: int = 1) -> Engine:
    device = choose_device(compute)
    engine: Engine
    if device == "cuda" or compute.engine == "torch":
        require_extra("torch", "torch", "--engine torch")
        from streamsed.model.engines.pytorch import TorchEngine

        engine = TorchEngine(
            model, slots, compute.threads, device, compute.half_precision and device == "cuda"
        )
    else:
        from streamsed.model.engines.onnx import OnnxEngine

        engine = OnnxEngine(model, slots, compute.threads)
    if compute.engine == "window" or not model.spec.architecture.streams:
        return WindowEngine(engine, model.spec, slots)
    return engine


def choose_device(compute: Compute) -> str:
    if compute.device == "cuda" and compute.engine == "onnx":
        raise UsageError("--engine onnx runs on the CPU; use --engine torch with --device cuda")
    if compute.device == "cpu" or compute.engine == "onnx":
        return "cpu"
    # Importing torch costs seconds and 200 MB, so look for the driver first.
    has_driver = any(Path(file).exists() for file in _NVIDIA_DRIVER_FILES)
    if compute.device == "auto" and not has_driver:
        return "cpu"
    if not (obstacle := _card_obstacle()):
        return "cuda"
    if compute.device == "cuda":
        advice = f"{obstacle}, or" if has_driver else "no NVIDIA card was found;"
        raise StreamsedError(f"--device cuda: {advice} use --device cpu")
    log.warning("an NVIDIA card goes unused: %s", obstacle)
    return "cpu"


def _card_obstacle() -> str:
    if not importlib.util.find_spec("torch"):
        return 'PyTorch is missing; run pip install ".[torch]" in the streamsed checkout'
    try:
        with warnings.catch_warnings(action="ignore"):  # one line of ours says it
            import torch

            if not torch.cuda.is_available():
                return "PyTorch cannot reach the card; install a CUDA build of torch"
            # That only counts cards. One that is full, or too old for this build, fails at work.
            ones = torch.ones(1, 1, 8, 8, device="cuda")
            torch.conv2d(ones @ ones, ones).item()
    except Exception as error:
        cause = str(error).partition("\n")[0]
        return f"the card does not work ({cause}); free its memory, or install a torch that fits it"
    return ""
