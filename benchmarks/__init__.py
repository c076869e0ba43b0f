"""Checks results, times them beside other libraries, and writes docs/performance.md. Run `python -m benchmarks`."""
