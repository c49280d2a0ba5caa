"""The quantities that every part speaks of."""

from typing import Annotated

import numpy as np
import numpy.typing as npt
from msgspec import Meta

SAMPLE_RATE = 16_000
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
SILENCE_DBFS = -120.0
DAY_S = 86_400

Floats = npt.NDArray[np.float32]
Score = Annotated[float, Meta(ge=0, le=1)]
Seconds = Annotated[float, Meta(ge=0, le=3600)]
