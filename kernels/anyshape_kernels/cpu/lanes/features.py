"""What the CPU that Numba compiles for can do. Unlisted features count as absent, which is slow but safe."""

import platform

from numba.core import codegen, config

_LISTED = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_FEATURES = {feature[1:] for feature in _LISTED.split(",") if feature.startswith("+")}
_ARM64 = platform.machine().lower() in ("aarch64", "arm64")

AVX2 = "avx2" in _FEATURES
AVX512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= _FEATURES
BFLOAT16 = AVX512 and "avx512bf16" in _FEATURES
F16C = AVX2 and "f16c" in _FEATURES
FMA = _ARM64 or (AVX2 and "fma" in _FEATURES)
# Only AMD's CPUs, which alone have SSE4a, are known to run the bfloat16 dot product as fast as a float32 multiply-add.
BFLOAT16_DOT = BFLOAT16 and "sse4a" in _FEATURES

REGISTER_BYTES = 64 if AVX512 else 32 if AVX2 else 16
REGISTERS = 32 if AVX512 or _ARM64 else 16
