"""Getting a teacher from the Hugging Face hub, or from a folder."""

import importlib
import os
from typing import Any

from streamsed.errors import StreamsedError, require_extra


class TeacherError(StreamsedError):
    pass


def pretrained(kind: str, model: str) -> Any:
    """`kind` names a class of the transformers library."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        require_extra("transformers", "teachers", f"the teacher {model}")
    except StreamsedError as error:
        raise TeacherError(error) from None
    transformers = importlib.import_module("transformers")
    transformers.logging.set_verbosity_error()  # it lists the weights that we have no use for
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(model)
    except (OSError, ValueError) as error:
        raise TeacherError(
            f"the teacher {model} cannot be loaded; check the network, or give its folder"
        ) from error
