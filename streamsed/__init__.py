"""Streaming sound event detection. These names are the whole public API."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamsed.client.subscription import subscribe, subscribe_async
    from streamsed.detection.detector import Detector, Scores, detect, scores
    from streamsed.detection.pipeline import Event
    from streamsed.errors import StreamsedError
    from streamsed.messages import Offset, Onset

# ONNX Runtime reads this when it is imported, and otherwise reports to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "1.0.0"
__all__ = [
    "Detector",
    "Event",
    "Offset",
    "Onset",
    "Scores",
    "StreamsedError",
    "detect",
    "scores",
    "subscribe",
    "subscribe_async",
]

# Loaded on first use, so that a subscriber and `--help` do not pay for the detector.
_MODULES = {
    "Detector": "detection.detector",
    "detect": "detection.detector",
    "scores": "detection.detector",
    "Scores": "detection.detector",
    "Event": "detection.pipeline",
    "StreamsedError": "errors",
    "Offset": "messages",
    "Onset": "messages",
    "subscribe": "client.subscription",
    "subscribe_async": "client.subscription",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'streamsed' has no attribute {name!r}")
    return getattr(importlib.import_module(f"streamsed.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
