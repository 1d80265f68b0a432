"""Working memory that a thread uses again. Fresh pages cost more than the work done in them."""

import math
import threading
from typing import Literal

import numpy as np

from jwerm.common import buffers
from jwerm.common.arrays import Reals

_OWN = threading.local()


def scratch(use: Literal["tile", "square"], *shape: int) -> Reals:
    """Give an array that is valid until this thread next asks for one for the same use."""
    memory, size = getattr(_OWN, use, np.empty(0)), math.prod(shape)
    if len(memory) < size:
        memory = buffers.aligned((size,))
        setattr(_OWN, use, memory)
    return memory[:size].reshape(shape)
