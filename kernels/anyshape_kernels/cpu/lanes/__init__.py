"""Explicit SIMD for Numba: the type `Lanes(dtype, n)` over an LLVM vector, and intrinsics on it.

dtype, n (a power of two up to 64) and combine are literals; addresses, byte strides and counts are plain integers.
A count of n or more means every lane, and one of 0 or less none. Halves are stored, selected and cast, and their sign
is set or flipped.
"""

from anyshape_kernels.cpu.lanes import (
    across,
    arithmetic,
    casts,
    exponential,
    interleaving,
    logarithm,
    memory,
    periodic,
    roots,
    vector,
)
from anyshape_kernels.cpu.lanes.binding import Lanes as Lanes
from anyshape_kernels.cpu.lanes.binding import expose
from anyshape_kernels.cpu.lanes.features import REGISTER_BYTES as REGISTER_BYTES
from anyshape_kernels.cpu.lanes.features import REGISTERS as REGISTERS

load = expose(memory.load)
load_splat = expose(memory.load_splat)
load_strided = expose(memory.load_strided)
gather = expose(memory.gather)
store = expose(memory.store)
store_strided = expose(memory.store_strided)
stream = expose(memory.stream)
copy = expose(memory.copy)
if_in_lines = expose(memory.if_in_lines)
until_aligned = expose(memory.until_aligned)
scatter = expose(memory.scatter)
prefetch = expose(memory.prefetch)
prefetch_to_write = expose(memory.prefetch_to_write)
staggered = expose(memory.staggered)
check = expose(memory.check)
report = expose(memory.report)
call_kernel = expose(memory.call_kernel)

deinterleave = expose(interleaving.deinterleave)
interleave = expose(interleaving.interleave)

splat = expose(across.splat)
from_bits = expose(across.from_bits)
ramp = expose(across.ramp)
identity = expose(across.identity)
first = expose(across.first)
last = expose(across.last)
resize = expose(across.resize)
keep = expose(across.keep)
fold = expose(across.fold)
prefix = expose(across.prefix)

cast = expose(casts.cast)
upper_half = expose(casts.upper_half)
reinterpret = expose(casts.reinterpret)

select = expose(vector.select)
fma = expose(vector.fma)

add = expose(arithmetic.add)
sub = expose(arithmetic.sub)
mul = expose(arithmetic.mul)
div = expose(arithmetic.div)
neg = expose(arithmetic.neg)
abs_ = expose(arithmetic.abs_)
maximum = expose(arithmetic.maximum)
minimum = expose(arithmetic.minimum)
copysign = expose(arithmetic.copysign)
floor = expose(arithmetic.floor)
ceil = expose(arithmetic.ceil)
rint = expose(arithmetic.rint)
trunc = expose(arithmetic.trunc)
sqrt = expose(arithmetic.sqrt)
quot = expose(arithmetic.quot)
rem = expose(arithmetic.rem)
shl = expose(arithmetic.shl)
shr = expose(arithmetic.shr)
and_ = expose(arithmetic.and_)
or_ = expose(arithmetic.or_)
xor = expose(arithmetic.xor)
not_ = expose(arithmetic.not_)
eq = expose(arithmetic.eq)
ne = expose(arithmetic.ne)
lt = expose(arithmetic.lt)
le = expose(arithmetic.le)

rsqrt = expose(roots.rsqrt)
exp = expose(exponential.exp)
expm1 = expose(exponential.expm1)
tanh = expose(exponential.tanh)
erf = expose(exponential.erf)
log = expose(logarithm.log)
log1p = expose(logarithm.log1p)
log2 = expose(logarithm.log2)
pow_ = expose(logarithm.pow_)
sin = expose(periodic.sin)
cos = expose(periodic.cos)
fmod = expose(periodic.fmod)
