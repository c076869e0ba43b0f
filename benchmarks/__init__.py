"""Checks results, times them beside other libraries, and writes docs/performance.md. Run `python -m benchmarks`."""

import os

# These would hold OpenBLAS, a peer, to the kernels of another CPU. It reads them when NumPy is first imported.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)
