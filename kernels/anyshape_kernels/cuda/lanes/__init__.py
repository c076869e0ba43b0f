"""All that a kernel asks of the hardware. A value is a few lanes of one dtype, held in one thread's registers.

Addresses, byte strides and counts are plain int64; `dtype` and `n` are literals. Only the first `count` lanes touch
memory, so a thread with nothing to do passes 0 and still reaches every barrier. `simulated` says in NumPy what each
function does, and `hardware` does the same on a card.
"""

from typing import TYPE_CHECKING

from anyshape_kernels.cuda import SIMULATED

if SIMULATED or TYPE_CHECKING:
    from anyshape_kernels.cuda.lanes.simulated import *  # noqa: F403
else:
    from anyshape_kernels.cuda.lanes.hardware import *  # noqa: F403
