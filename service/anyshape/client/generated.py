"""The ops as methods. Written by `python -m anyshape.client.generate`: do not edit."""

# fmt: off

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from anyshape.client.arrays import Items

if TYPE_CHECKING:
    from anyshape.client import specs
    from anyshape.client.arrays import TensorLike
    from anyshape.client.handle import Handle

T = TypeVar("T")


class Ops(ABC, Generic[T]):
    """Every op and gradient, giving tensors of the type T."""

    @abstractmethod
    def _apply(self, op: str, inputs: dict[str, Any], attrs: dict[str, Any]) -> dict[str, Any]:
        """The op's outputs, by name."""

    def abs(self, x: TensorLike) -> T:
        """`|x|`."""
        return self._apply("abs", {"x": x}, {})["out"]

    def abs_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `abs` for each float input, given `out_grad`, that of `out`."""
        return self._apply("abs_grad", {"x": x, "out_grad": out_grad}, {})

    def add(self, x: TensorLike, y: TensorLike, alpha: int | float = 1) -> T:
        """`x + alpha * y`. For bool it is `or`."""
        return self._apply("add", {"x": x, "y": y}, {"alpha": alpha})["out"]

    def add_grad(self, x: TensorLike, y: TensorLike, out_grad: TensorLike, alpha: int | float = 1) -> dict[str, T]:
        """The gradient of `add` for each float input, given `out_grad`, that of `out`."""
        return self._apply("add_grad", {"x": x, "y": y, "out_grad": out_grad}, {"alpha": alpha})

    def all(self, x: TensorLike, axis: int | Sequence[int] | None = None, keepdim: bool = False) -> T:
        """Whether every element is non-zero."""
        return self._apply("all", {"x": x}, {"axis": axis, "keepdim": keepdim})["out"]

    def any(self, x: TensorLike, axis: int | Sequence[int] | None = None, keepdim: bool = False) -> T:
        """Whether some element is non-zero."""
        return self._apply("any", {"x": x}, {"axis": axis, "keepdim": keepdim})["out"]

    def arange(
        self,
        start: specs.Size | float = 0,
        end: specs.Size | float | None = None,
        step: specs.Size | float = 1,
        dtype: specs.DTypeLike | None = None,
    ) -> T:
        """The numbers from `start` up to but not including `end`, `step` apart. With no `end`, those from 0 to `start`.

        They are int64 by default, or float32 if any of the three is a float.
        """
        return self._apply("arange", {}, {"start": start, "end": end, "step": step, "dtype": dtype})["out"]

    def argmax(
        self,
        x: TensorLike,
        axis: int | None = None,
        keepdim: bool = False,
        dtype: Literal["int32", "int64"] = "int64",
    ) -> T:
        """The index of the first NaN, or else of the first largest element. With no axis it counts through all of `x`.
        """
        return self._apply("argmax", {"x": x}, {"axis": axis, "keepdim": keepdim, "dtype": dtype})["out"]

    def argmin(
        self,
        x: TensorLike,
        axis: int | None = None,
        keepdim: bool = False,
        dtype: Literal["int32", "int64"] = "int64",
    ) -> T:
        """The index of the first NaN, or else of the first smallest element. With no axis it counts through all of `x`.
        """
        return self._apply("argmin", {"x": x}, {"axis": axis, "keepdim": keepdim, "dtype": dtype})["out"]

    def argsort(self, x: TensorLike, axis: int = -1, descending: bool = False, stable: bool = False) -> T:
        """The int64 indices that put `x` in order along an axis. Always stable."""
        return self._apply("argsort", {"x": x}, {"axis": axis, "descending": descending, "stable": stable})["out"]

    def assign(self, x: TensorLike) -> T:
        """`x` itself. An uninitialised tensor comes back as it came."""
        return self._apply("assign", {"x": x}, {})["out"]

    def assign_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `assign` for each float input, given `out_grad`, that of `out`."""
        return self._apply("assign_grad", {"x": x, "out_grad": out_grad}, {})

    def cast(self, x: TensorLike, dtype: specs.DTypeLike) -> T:
        """`x` as `dtype`. Floats become integers by truncating and saturating, with 0 for NaN; integers wrap."""
        return self._apply("cast", {"x": x}, {"dtype": dtype})["out"]

    def cast_grad(self, x: TensorLike, out_grad: TensorLike, dtype: specs.DTypeLike) -> dict[str, T]:
        """The gradient of `cast` for each float input, given `out_grad`, that of `out`."""
        return self._apply("cast_grad", {"x": x, "out_grad": out_grad}, {"dtype": dtype})

    def ceil(self, x: TensorLike) -> T:
        """Rounds up to a whole number."""
        return self._apply("ceil", {"x": x}, {})["out"]

    def clip(self, x: TensorLike, min: int | float | None = None, max: int | float | None = None) -> T:
        """Limits `x` to the range from `min` to `max`. A float bound makes integers float32."""
        return self._apply("clip", {"x": x}, {"min": min, "max": max})["out"]

    def clip_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        min: int | float | None = None,
        max: int | float | None = None,
    ) -> dict[str, T]:
        """The gradient of `clip` for each float input, given `out_grad`, that of `out`."""
        return self._apply("clip_grad", {"x": x, "out_grad": out_grad}, {"min": min, "max": max})

    def concat(self, x: Iterable[TensorLike], axis: int = 0) -> T:
        """Joins tensors along an axis that they have."""
        return self._apply("concat", {"x": Items(x)}, {"axis": axis})["out"]

    def concat_grad(self, x: Iterable[TensorLike], out_grad: TensorLike, axis: int = 0) -> dict[str, list[T]]:
        """The gradient of `concat` for each float input, given `out_grad`, that of `out`."""
        return self._apply("concat_grad", {"x": Items(x), "out_grad": out_grad}, {"axis": axis})

    def cos(self, x: TensorLike) -> T:
        """The cosine of `x` radians."""
        return self._apply("cos", {"x": x}, {})["out"]

    def cos_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `cos` for each float input, given `out_grad`, that of `out`."""
        return self._apply("cos_grad", {"x": x, "out_grad": out_grad}, {})

    def cross_entropy(
        self,
        x: TensorLike,
        label: TensorLike,
        weight: TensorLike | None = None,
        ignore_index: int = -100,
        reduction: Literal["mean", "sum", "none"] = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: int | float = 0.0,
    ) -> T:
        """The cross entropy of logits `x`, or without `use_softmax` of probabilities, against classes or soft labels.

        `weight` has an entry for each class. "mean" divides by the weight of the rows that are not ignored.
        """
        return self._apply(
            "cross_entropy",
            {"x": x, "label": label, "weight": weight},
            {
                "ignore_index": ignore_index,
                "reduction": reduction,
                "soft_label": soft_label,
                "axis": axis,
                "use_softmax": use_softmax,
                "label_smoothing": label_smoothing,
            },
        )["out"]

    def cross_entropy_grad(
        self,
        x: TensorLike,
        label: TensorLike,
        out_grad: TensorLike,
        weight: TensorLike | None = None,
        ignore_index: int = -100,
        reduction: Literal["mean", "sum", "none"] = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: int | float = 0.0,
    ) -> dict[str, T]:
        """The gradient of `cross_entropy` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "cross_entropy_grad",
            {"x": x, "label": label, "weight": weight, "out_grad": out_grad},
            {
                "ignore_index": ignore_index,
                "reduction": reduction,
                "soft_label": soft_label,
                "axis": axis,
                "use_softmax": use_softmax,
                "label_smoothing": label_smoothing,
            },
        )

    def cumsum(self, x: TensorLike, axis: int | None = None, dtype: specs.DTypeLike | None = None) -> T:
        """The running sum along an axis, or through all of `x` flattened. int64 for integers; `dtype` casts `x` first.
        """
        return self._apply("cumsum", {"x": x}, {"axis": axis, "dtype": dtype})["out"]

    def cumsum_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axis: int | None = None,
        dtype: specs.DTypeLike | None = None,
    ) -> dict[str, T]:
        """The gradient of `cumsum` for each float input, given `out_grad`, that of `out`."""
        return self._apply("cumsum_grad", {"x": x, "out_grad": out_grad}, {"axis": axis, "dtype": dtype})

    def divide(self, x: TensorLike, y: TensorLike, rounding_mode: Literal["trunc", "floor"] | None = None) -> T:
        """`x / y`, which is float32 for integers. With `rounding_mode` the quotient is whole and keeps the dtype."""
        return self._apply("divide", {"x": x, "y": y}, {"rounding_mode": rounding_mode})["out"]

    def divide_grad(
        self,
        x: TensorLike,
        y: TensorLike,
        out_grad: TensorLike,
        rounding_mode: Literal["trunc", "floor"] | None = None,
    ) -> dict[str, T]:
        """The gradient of `divide` for each float input, given `out_grad`, that of `out`."""
        return self._apply("divide_grad", {"x": x, "y": y, "out_grad": out_grad}, {"rounding_mode": rounding_mode})

    def embedding(self, x: TensorLike, weight: TensorLike, padding_idx: specs.Size | None = None) -> T:
        """The rows of `weight` that the ids `x` name. The row `padding_idx` reads as zeros, and has no gradient."""
        return self._apply("embedding", {"x": x, "weight": weight}, {"padding_idx": padding_idx})["out"]

    def embedding_grad(
        self,
        x: TensorLike,
        weight: TensorLike,
        out_grad: TensorLike,
        padding_idx: specs.Size | None = None,
    ) -> dict[str, T]:
        """The gradient of `embedding` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "embedding_grad",
            {"x": x, "weight": weight, "out_grad": out_grad},
            {"padding_idx": padding_idx},
        )

    def equal(self, x: TensorLike, y: TensorLike) -> T:
        """`x == y`."""
        return self._apply("equal", {"x": x, "y": y}, {})["out"]

    def erf(self, x: TensorLike) -> T:
        """The error function."""
        return self._apply("erf", {"x": x}, {})["out"]

    def erf_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `erf` for each float input, given `out_grad`, that of `out`."""
        return self._apply("erf_grad", {"x": x, "out_grad": out_grad}, {})

    def exp(self, x: TensorLike) -> T:
        """`e ** x`."""
        return self._apply("exp", {"x": x}, {})["out"]

    def exp_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `exp` for each float input, given `out_grad`, that of `out`."""
        return self._apply("exp_grad", {"x": x, "out_grad": out_grad}, {})

    def expand(self, x: TensorLike, shape: Sequence[specs.Size]) -> T:
        """Broadcasts `x` to `shape`, in which -1 keeps a size of `x`."""
        return self._apply("expand", {"x": x}, {"shape": shape})["out"]

    def expand_grad(self, x: TensorLike, out_grad: TensorLike, shape: Sequence[specs.Size]) -> dict[str, T]:
        """The gradient of `expand` for each float input, given `out_grad`, that of `out`."""
        return self._apply("expand_grad", {"x": x, "out_grad": out_grad}, {"shape": shape})

    def expm1(self, x: TensorLike) -> T:
        """`exp(x) - 1`, accurate near 0."""
        return self._apply("expm1", {"x": x}, {})["out"]

    def expm1_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `expm1` for each float input, given `out_grad`, that of `out`."""
        return self._apply("expm1_grad", {"x": x, "out_grad": out_grad}, {})

    def flatten(self, x: TensorLike, start_axis: int = 0, stop_axis: int = -1) -> T:
        """Merges the axes from `start_axis` to `stop_axis`, both included."""
        return self._apply("flatten", {"x": x}, {"start_axis": start_axis, "stop_axis": stop_axis})["out"]

    def flatten_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        start_axis: int = 0,
        stop_axis: int = -1,
    ) -> dict[str, T]:
        """The gradient of `flatten` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "flatten_grad",
            {"x": x, "out_grad": out_grad},
            {"start_axis": start_axis, "stop_axis": stop_axis},
        )

    def flip(self, x: TensorLike, axis: int | Sequence[int]) -> T:
        """Reverses the order of elements along each axis named."""
        return self._apply("flip", {"x": x}, {"axis": axis})["out"]

    def flip_grad(self, x: TensorLike, out_grad: TensorLike, axis: int | Sequence[int]) -> dict[str, T]:
        """The gradient of `flip` for each float input, given `out_grad`, that of `out`."""
        return self._apply("flip_grad", {"x": x, "out_grad": out_grad}, {"axis": axis})

    def floor(self, x: TensorLike) -> T:
        """Rounds down to a whole number."""
        return self._apply("floor", {"x": x}, {})["out"]

    def floor_divide(self, x: TensorLike, y: TensorLike) -> T:
        """`x // y` as in Python. An integer zero divisor is an error."""
        return self._apply("floor_divide", {"x": x, "y": y}, {})["out"]

    def full(
        self,
        shape: Sequence[specs.Size],
        fill_value: specs.Size | float | bool,
        dtype: specs.DTypeLike | None = None,
    ) -> T:
        """A tensor that holds `fill_value` everywhere. It is float32 by default, or bool for a bool value."""
        return self._apply("full", {}, {"shape": shape, "fill_value": fill_value, "dtype": dtype})["out"]

    def gather(self, x: TensorLike, index: TensorLike, axis: int | None = None) -> T:
        """As `index_select`, along axis 0 unless another is named. A 0-d `index` drops the axis."""
        return self._apply("gather", {"x": x, "index": index}, {"axis": axis})["out"]

    def gather_grad(
        self,
        x: TensorLike,
        index: TensorLike,
        out_grad: TensorLike,
        axis: int | None = None,
    ) -> dict[str, T]:
        """The gradient of `gather` for each float input, given `out_grad`, that of `out`."""
        return self._apply("gather_grad", {"x": x, "index": index, "out_grad": out_grad}, {"axis": axis})

    def gather_nd(self, x: TensorLike, index: TensorLike) -> T:
        """The elements or slices of `x` at the coordinates that lie along the last axis of `index`."""
        return self._apply("gather_nd", {"x": x, "index": index}, {})["out"]

    def gather_nd_grad(self, x: TensorLike, index: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `gather_nd` for each float input, given `out_grad`, that of `out`."""
        return self._apply("gather_nd_grad", {"x": x, "index": index, "out_grad": out_grad}, {})

    def gather_tree(self, ids: TensorLike, parents: TensorLike) -> T:
        """The whole sequences of a beam search, found by following `parents` back. Both are [time, batch, beam]."""
        return self._apply("gather_tree", {"ids": ids, "parents": parents}, {})["out"]

    def gelu(self, x: TensorLike, approximate: bool = False) -> T:
        """`x` times the normal distribution function of `x`, or times its approximation by tanh."""
        return self._apply("gelu", {"x": x}, {"approximate": approximate})["out"]

    def gelu_grad(self, x: TensorLike, out_grad: TensorLike, approximate: bool = False) -> dict[str, T]:
        """The gradient of `gelu` for each float input, given `out_grad`, that of `out`."""
        return self._apply("gelu_grad", {"x": x, "out_grad": out_grad}, {"approximate": approximate})

    def greater_equal(self, x: TensorLike, y: TensorLike) -> T:
        """`x >= y`."""
        return self._apply("greater_equal", {"x": x, "y": y}, {})["out"]

    def greater_than(self, x: TensorLike, y: TensorLike) -> T:
        """`x > y`."""
        return self._apply("greater_than", {"x": x, "y": y}, {})["out"]

    def index_add(self, x: TensorLike, index: TensorLike, value: TensorLike, axis: int, alpha: int | float = 1) -> T:
        """`x` with `alpha` times each slice of `value` added to the slice that `index` names. Repeats add up."""
        return self._apply("index_add", {"x": x, "index": index, "value": value}, {"axis": axis, "alpha": alpha})["out"]

    def index_add_grad(
        self,
        x: TensorLike,
        index: TensorLike,
        value: TensorLike,
        out_grad: TensorLike,
        axis: int,
        alpha: int | float = 1,
    ) -> dict[str, T]:
        """The gradient of `index_add` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "index_add_grad",
            {"x": x, "index": index, "value": value, "out_grad": out_grad},
            {"axis": axis, "alpha": alpha},
        )

    def index_select(self, x: TensorLike, index: TensorLike, axis: int = 0) -> T:
        """The slices of `x` along `axis` that the vector `index` names."""
        return self._apply("index_select", {"x": x, "index": index}, {"axis": axis})["out"]

    def index_select_grad(self, x: TensorLike, index: TensorLike, out_grad: TensorLike, axis: int = 0) -> dict[str, T]:
        """The gradient of `index_select` for each float input, given `out_grad`, that of `out`."""
        return self._apply("index_select_grad", {"x": x, "index": index, "out_grad": out_grad}, {"axis": axis})

    def isfinite(self, x: TensorLike) -> T:
        """Whether `x` is neither infinite nor NaN."""
        return self._apply("isfinite", {"x": x}, {})["out"]

    def isinf(self, x: TensorLike) -> T:
        """Whether `x` is infinite, of either sign."""
        return self._apply("isinf", {"x": x}, {})["out"]

    def isnan(self, x: TensorLike) -> T:
        """Whether `x` is NaN."""
        return self._apply("isnan", {"x": x}, {})["out"]

    def layer_norm(
        self,
        x: TensorLike,
        normalized_shape: specs.Size | Sequence[specs.Size],
        weight: TensorLike | None = None,
        bias: TensorLike | None = None,
        epsilon: int | float = 1e-05,
    ) -> T:
        """`(x - mean) / sqrt(variance + epsilon) * weight + bias` over the last axes. `weight` and `bias` are flat."""
        return self._apply(
            "layer_norm",
            {"x": x, "weight": weight, "bias": bias},
            {"normalized_shape": normalized_shape, "epsilon": epsilon},
        )["out"]

    def layer_norm_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        normalized_shape: specs.Size | Sequence[specs.Size],
        weight: TensorLike | None = None,
        bias: TensorLike | None = None,
        epsilon: int | float = 1e-05,
    ) -> dict[str, T]:
        """The gradient of `layer_norm` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "layer_norm_grad",
            {"x": x, "weight": weight, "bias": bias, "out_grad": out_grad},
            {"normalized_shape": normalized_shape, "epsilon": epsilon},
        )

    def leaky_relu(self, x: TensorLike, negative_slope: int | float = 0.01) -> T:
        """`x` where it is positive, and `negative_slope * x` elsewhere."""
        return self._apply("leaky_relu", {"x": x}, {"negative_slope": negative_slope})["out"]

    def leaky_relu_grad(self, x: TensorLike, out_grad: TensorLike, negative_slope: int | float = 0.01) -> dict[str, T]:
        """The gradient of `leaky_relu` for each float input, given `out_grad`, that of `out`."""
        return self._apply("leaky_relu_grad", {"x": x, "out_grad": out_grad}, {"negative_slope": negative_slope})

    def less_equal(self, x: TensorLike, y: TensorLike) -> T:
        """`x <= y`."""
        return self._apply("less_equal", {"x": x, "y": y}, {})["out"]

    def less_than(self, x: TensorLike, y: TensorLike) -> T:
        """`x < y`."""
        return self._apply("less_than", {"x": x, "y": y}, {})["out"]

    def linear(self, x: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> T:
        """`x @ weight + bias`, with `weight` as [in, out] and `bias` as [out]."""
        return self._apply("linear", {"x": x, "weight": weight, "bias": bias}, {})["out"]

    def linear_grad(
        self,
        x: TensorLike,
        weight: TensorLike,
        out_grad: TensorLike,
        bias: TensorLike | None = None,
    ) -> dict[str, T]:
        """The gradient of `linear` for each float input, given `out_grad`, that of `out`."""
        return self._apply("linear_grad", {"x": x, "weight": weight, "bias": bias, "out_grad": out_grad}, {})

    def log(self, x: TensorLike) -> T:
        """The natural logarithm."""
        return self._apply("log", {"x": x}, {})["out"]

    def log1p(self, x: TensorLike) -> T:
        """`log(1 + x)`, accurate near 0."""
        return self._apply("log1p", {"x": x}, {})["out"]

    def log1p_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `log1p` for each float input, given `out_grad`, that of `out`."""
        return self._apply("log1p_grad", {"x": x, "out_grad": out_grad}, {})

    def log2(self, x: TensorLike) -> T:
        """The logarithm to base 2."""
        return self._apply("log2", {"x": x}, {})["out"]

    def log2_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `log2` for each float input, given `out_grad`, that of `out`."""
        return self._apply("log2_grad", {"x": x, "out_grad": out_grad}, {})

    def log_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `log` for each float input, given `out_grad`, that of `out`."""
        return self._apply("log_grad", {"x": x, "out_grad": out_grad}, {})

    def log_softmax(self, x: TensorLike, axis: int = -1, dtype: specs.DTypeLike | None = None) -> T:
        """The logarithm of `softmax`, right however far below the maximum an element is."""
        return self._apply("log_softmax", {"x": x}, {"axis": axis, "dtype": dtype})["out"]

    def log_softmax_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axis: int = -1,
        dtype: specs.DTypeLike | None = None,
    ) -> dict[str, T]:
        """The gradient of `log_softmax` for each float input, given `out_grad`, that of `out`."""
        return self._apply("log_softmax_grad", {"x": x, "out_grad": out_grad}, {"axis": axis, "dtype": dtype})

    def logical_and(self, x: TensorLike, y: TensorLike) -> T:
        """Whether `x` and `y` are both non-zero."""
        return self._apply("logical_and", {"x": x, "y": y}, {})["out"]

    def logical_not(self, x: TensorLike) -> T:
        """Whether `x` is zero."""
        return self._apply("logical_not", {"x": x}, {})["out"]

    def logical_or(self, x: TensorLike, y: TensorLike) -> T:
        """Whether `x` or `y` is non-zero."""
        return self._apply("logical_or", {"x": x, "y": y}, {})["out"]

    def logical_xor(self, x: TensorLike, y: TensorLike) -> T:
        """Whether exactly one of `x` and `y` is non-zero."""
        return self._apply("logical_xor", {"x": x, "y": y}, {})["out"]

    def logsumexp(self, x: TensorLike, axis: int | Sequence[int] | None = None, keepdim: bool = False) -> T:
        """`log(sum(exp(x)))`, without overflow."""
        return self._apply("logsumexp", {"x": x}, {"axis": axis, "keepdim": keepdim})["out"]

    def logsumexp_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axis: int | Sequence[int] | None = None,
        keepdim: bool = False,
    ) -> dict[str, T]:
        """The gradient of `logsumexp` for each float input, given `out_grad`, that of `out`."""
        return self._apply("logsumexp_grad", {"x": x, "out_grad": out_grad}, {"axis": axis, "keepdim": keepdim})

    def matmul(self, x: TensorLike, y: TensorLike, transpose_x: bool = False, transpose_y: bool = False) -> T:
        """The matrix product over the last two axes; the others broadcast. A vector ignores its transpose flag."""
        return self._apply("matmul", {"x": x, "y": y}, {"transpose_x": transpose_x, "transpose_y": transpose_y})["out"]

    def matmul_grad(
        self,
        x: TensorLike,
        y: TensorLike,
        out_grad: TensorLike,
        transpose_x: bool = False,
        transpose_y: bool = False,
    ) -> dict[str, T]:
        """The gradient of `matmul` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "matmul_grad",
            {"x": x, "y": y, "out_grad": out_grad},
            {"transpose_x": transpose_x, "transpose_y": transpose_y},
        )

    def max(self, x: TensorLike, axis: int | Sequence[int] | None = None, keepdim: bool = False) -> T:
        """The largest element, or NaN if there is one. An empty axis is an error."""
        return self._apply("max", {"x": x}, {"axis": axis, "keepdim": keepdim})["out"]

    def max_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axis: int | Sequence[int] | None = None,
        keepdim: bool = False,
    ) -> dict[str, T]:
        """The gradient of `max` for each float input, given `out_grad`, that of `out`."""
        return self._apply("max_grad", {"x": x, "out_grad": out_grad}, {"axis": axis, "keepdim": keepdim})

    def maximum(self, x: TensorLike, y: TensorLike) -> T:
        """The larger of `x` and `y`, or NaN if either is."""
        return self._apply("maximum", {"x": x, "y": y}, {})["out"]

    def maximum_grad(self, x: TensorLike, y: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `maximum` for each float input, given `out_grad`, that of `out`."""
        return self._apply("maximum_grad", {"x": x, "y": y, "out_grad": out_grad}, {})

    def mean(
        self,
        x: TensorLike,
        axis: int | Sequence[int] | None = None,
        keepdim: bool = False,
        dtype: specs.DTypeLike | None = None,
    ) -> T:
        """The mean, which is NaN over nothing. `dtype` casts `x` first."""
        return self._apply("mean", {"x": x}, {"axis": axis, "keepdim": keepdim, "dtype": dtype})["out"]

    def mean_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axis: int | Sequence[int] | None = None,
        keepdim: bool = False,
        dtype: specs.DTypeLike | None = None,
    ) -> dict[str, T]:
        """The gradient of `mean` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "mean_grad",
            {"x": x, "out_grad": out_grad},
            {"axis": axis, "keepdim": keepdim, "dtype": dtype},
        )

    def min(self, x: TensorLike, axis: int | Sequence[int] | None = None, keepdim: bool = False) -> T:
        """The smallest element, or NaN if there is one. An empty axis is an error."""
        return self._apply("min", {"x": x}, {"axis": axis, "keepdim": keepdim})["out"]

    def min_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axis: int | Sequence[int] | None = None,
        keepdim: bool = False,
    ) -> dict[str, T]:
        """The gradient of `min` for each float input, given `out_grad`, that of `out`."""
        return self._apply("min_grad", {"x": x, "out_grad": out_grad}, {"axis": axis, "keepdim": keepdim})

    def minimum(self, x: TensorLike, y: TensorLike) -> T:
        """The smaller of `x` and `y`, or NaN if either is."""
        return self._apply("minimum", {"x": x, "y": y}, {})["out"]

    def minimum_grad(self, x: TensorLike, y: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `minimum` for each float input, given `out_grad`, that of `out`."""
        return self._apply("minimum_grad", {"x": x, "y": y, "out_grad": out_grad}, {})

    def multiply(self, x: TensorLike, y: TensorLike) -> T:
        """`x * y`. For bool it is `and`."""
        return self._apply("multiply", {"x": x, "y": y}, {})["out"]

    def multiply_grad(self, x: TensorLike, y: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `multiply` for each float input, given `out_grad`, that of `out`."""
        return self._apply("multiply_grad", {"x": x, "y": y, "out_grad": out_grad}, {})

    def neg(self, x: TensorLike) -> T:
        """`-x`."""
        return self._apply("neg", {"x": x}, {})["out"]

    def neg_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `neg` for each float input, given `out_grad`, that of `out`."""
        return self._apply("neg_grad", {"x": x, "out_grad": out_grad}, {})

    def normal(
        self,
        shape: Sequence[specs.Size],
        dtype: specs.DTypeLike | None = None,
        mean: int | float = 0.0,
        std: int | float = 1.0,
        seed: int = 0,
    ) -> T:
        """Random numbers, normal with `mean` and `std`. The same seed always gives the same ones."""
        return self._apply(
            "normal",
            {},
            {"shape": shape, "dtype": dtype, "mean": mean, "std": std, "seed": seed},
        )["out"]

    def not_equal(self, x: TensorLike, y: TensorLike) -> T:
        """`x != y`."""
        return self._apply("not_equal", {"x": x, "y": y}, {})["out"]

    def one_hot(self, x: TensorLike, num_classes: specs.Size) -> T:
        """For each class in `x`, a float32 row of `num_classes` zeros with a 1 at that class."""
        return self._apply("one_hot", {"x": x}, {"num_classes": num_classes})["out"]

    def pad(
        self,
        x: TensorLike,
        pad: Sequence[specs.Size],
        mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
        value: int | float | bool = 0,
        data_format: Literal["NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"] | None = None,
        pad_from_left_axis: bool = True,
    ) -> T:
        """Surrounds `x` with `value`, or with its own elements. `pad` holds pairs of widths, before and after.

        With a pair for every axis they run from the first axis, unless `pad_from_left_axis` is false. Fewer pairs run
        backwards from the last axis, or from the one before it if `data_format` puts the channels last.
        """
        return self._apply(
            "pad",
            {"x": x},
            {
                "pad": pad,
                "mode": mode,
                "value": value,
                "data_format": data_format,
                "pad_from_left_axis": pad_from_left_axis,
            },
        )["out"]

    def pad_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        pad: Sequence[specs.Size],
        mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
        value: int | float | bool = 0,
        data_format: Literal["NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"] | None = None,
        pad_from_left_axis: bool = True,
    ) -> dict[str, T]:
        """The gradient of `pad` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "pad_grad",
            {"x": x, "out_grad": out_grad},
            {
                "pad": pad,
                "mode": mode,
                "value": value,
                "data_format": data_format,
                "pad_from_left_axis": pad_from_left_axis,
            },
        )

    def pow(self, x: TensorLike, y: TensorLike) -> T:
        """`x ** y`. For integers it is exact, and a negative exponent truncates toward 0."""
        return self._apply("pow", {"x": x, "y": y}, {})["out"]

    def pow_grad(self, x: TensorLike, y: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `pow` for each float input, given `out_grad`, that of `out`."""
        return self._apply("pow_grad", {"x": x, "y": y, "out_grad": out_grad}, {})

    def prod(
        self,
        x: TensorLike,
        axis: int | Sequence[int] | None = None,
        keepdim: bool = False,
        dtype: specs.DTypeLike | None = None,
    ) -> T:
        """The product, which is int64 for integers. `dtype` casts `x` first."""
        return self._apply("prod", {"x": x}, {"axis": axis, "keepdim": keepdim, "dtype": dtype})["out"]

    def prod_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axis: int | Sequence[int] | None = None,
        keepdim: bool = False,
        dtype: specs.DTypeLike | None = None,
    ) -> dict[str, T]:
        """The gradient of `prod` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "prod_grad",
            {"x": x, "out_grad": out_grad},
            {"axis": axis, "keepdim": keepdim, "dtype": dtype},
        )

    def put_along_axis(
        self,
        x: TensorLike,
        indices: TensorLike,
        values: TensorLike,
        axis: int,
        reduce: Literal["assign", "add", "mul", "multiply", "mean", "amin", "amax"] = "assign",
        include_self: bool = True,
        broadcast: bool = True,
    ) -> T:
        """`x` with `values` written where `take_along_axis` would read, or folded in by `reduce`.

        Without `include_self`, an element of `x` that is written to takes no part in the fold.
        """
        return self._apply(
            "put_along_axis",
            {"x": x, "indices": indices, "values": values},
            {"axis": axis, "reduce": reduce, "include_self": include_self, "broadcast": broadcast},
        )["out"]

    def put_along_axis_grad(
        self,
        x: TensorLike,
        indices: TensorLike,
        values: TensorLike,
        out_grad: TensorLike,
        axis: int,
        reduce: Literal["assign", "add", "mul", "multiply", "mean", "amin", "amax"] = "assign",
        include_self: bool = True,
        broadcast: bool = True,
    ) -> dict[str, T]:
        """The gradient of `put_along_axis` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "put_along_axis_grad",
            {"x": x, "indices": indices, "values": values, "out_grad": out_grad},
            {"axis": axis, "reduce": reduce, "include_self": include_self, "broadcast": broadcast},
        )

    def reciprocal(self, x: TensorLike) -> T:
        """`1 / x`."""
        return self._apply("reciprocal", {"x": x}, {})["out"]

    def reciprocal_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `reciprocal` for each float input, given `out_grad`, that of `out`."""
        return self._apply("reciprocal_grad", {"x": x, "out_grad": out_grad}, {})

    def relu(self, x: TensorLike) -> T:
        """`x` where it is positive or NaN, and 0 elsewhere."""
        return self._apply("relu", {"x": x}, {})["out"]

    def relu_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `relu` for each float input, given `out_grad`, that of `out`."""
        return self._apply("relu_grad", {"x": x, "out_grad": out_grad}, {})

    def remainder(self, x: TensorLike, y: TensorLike) -> T:
        """`x % y` as in Python, with the sign of `y`. An integer zero divisor is an error."""
        return self._apply("remainder", {"x": x, "y": y}, {})["out"]

    def remainder_grad(self, x: TensorLike, y: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `remainder` for each float input, given `out_grad`, that of `out`."""
        return self._apply("remainder_grad", {"x": x, "y": y, "out_grad": out_grad}, {})

    def reshape(self, x: TensorLike, shape: Sequence[specs.Size]) -> T:
        """The elements of `x` in another shape. One -1 takes what is left, and a 0 copies that size of a non-empty `x`.
        """
        return self._apply("reshape", {"x": x}, {"shape": shape})["out"]

    def reshape_grad(self, x: TensorLike, out_grad: TensorLike, shape: Sequence[specs.Size]) -> dict[str, T]:
        """The gradient of `reshape` for each float input, given `out_grad`, that of `out`."""
        return self._apply("reshape_grad", {"x": x, "out_grad": out_grad}, {"shape": shape})

    def reshard(self, x: TensorLike, dist: specs.Dist) -> T:
        """`x` itself, moved to the layout `dist`. An uninitialised tensor takes the layout, and nothing moves."""
        return self._apply("reshard", {"x": x}, {"dist": dist})["out"]

    def reshard_grad(self, x: TensorLike, out_grad: TensorLike, dist: specs.Dist) -> dict[str, T]:
        """The gradient of `reshard` for each float input, given `out_grad`, that of `out`."""
        return self._apply("reshard_grad", {"x": x, "out_grad": out_grad}, {"dist": dist})

    def rms_norm(
        self,
        x: TensorLike,
        normalized_shape: Sequence[specs.Size],
        weight: TensorLike | None = None,
        eps: int | float = 1e-05,
    ) -> T:
        """`x / sqrt(mean(x * x) + eps) * weight` over the last axes. `weight` is flat, or has `normalized_shape`."""
        return self._apply(
            "rms_norm",
            {"x": x, "weight": weight},
            {"normalized_shape": normalized_shape, "eps": eps},
        )["out"]

    def rms_norm_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        normalized_shape: Sequence[specs.Size],
        weight: TensorLike | None = None,
        eps: int | float = 1e-05,
    ) -> dict[str, T]:
        """The gradient of `rms_norm` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "rms_norm_grad",
            {"x": x, "weight": weight, "out_grad": out_grad},
            {"normalized_shape": normalized_shape, "eps": eps},
        )

    def round(self, x: TensorLike, decimals: int = 0) -> T:
        """Rounds half to even, keeping `decimals` digits after the point. A negative count rounds to tens, and so on.
        """
        return self._apply("round", {"x": x}, {"decimals": decimals})["out"]

    def rsqrt(self, x: TensorLike) -> T:
        """`1 / sqrt(x)`."""
        return self._apply("rsqrt", {"x": x}, {})["out"]

    def rsqrt_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `rsqrt` for each float input, given `out_grad`, that of `out`."""
        return self._apply("rsqrt_grad", {"x": x, "out_grad": out_grad}, {})

    def scale(
        self,
        x: TensorLike,
        scale: int | float = 1.0,
        bias: int | float = 0.0,
        bias_after_scale: bool = True,
    ) -> T:
        """`scale * x + bias`, or `scale * (x + bias)`. Integers stay integers unless one of the two has a fraction."""
        return self._apply(
            "scale",
            {"x": x},
            {"scale": scale, "bias": bias, "bias_after_scale": bias_after_scale},
        )["out"]

    def scale_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        scale: int | float = 1.0,
        bias: int | float = 0.0,
        bias_after_scale: bool = True,
    ) -> dict[str, T]:
        """The gradient of `scale` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "scale_grad",
            {"x": x, "out_grad": out_grad},
            {"scale": scale, "bias": bias, "bias_after_scale": bias_after_scale},
        )

    def scaled_dot_product_attention(
        self,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        attn_mask: TensorLike | None = None,
        is_causal: bool = False,
        scale: int | float | None = None,
        enable_gqa: bool = True,
    ) -> T:
        """`softmax(scale * query @ key.T + attn_mask) @ value` for each head, over [batch, seq, heads, dim] or no
        batch.

        Neighbouring query heads may share a key head. The mask broadcasts to [batch, heads, query seq, key seq], and if
        it is bool, true means attend. `is_causal` lets query i see keys 0 to i. `scale` defaults to `1 / sqrt(dim)`.
        """
        return self._apply(
            "scaled_dot_product_attention",
            {"query": query, "key": key, "value": value, "attn_mask": attn_mask},
            {"is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa},
        )["out"]

    def scaled_dot_product_attention_grad(
        self,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        out_grad: TensorLike,
        attn_mask: TensorLike | None = None,
        is_causal: bool = False,
        scale: int | float | None = None,
        enable_gqa: bool = True,
    ) -> dict[str, T]:
        """The gradient of `scaled_dot_product_attention` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "scaled_dot_product_attention_grad",
            {"query": query, "key": key, "value": value, "attn_mask": attn_mask, "out_grad": out_grad},
            {"is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa},
        )

    def sigmoid(self, x: TensorLike) -> T:
        """`1 / (1 + exp(-x))`."""
        return self._apply("sigmoid", {"x": x}, {})["out"]

    def sigmoid_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `sigmoid` for each float input, given `out_grad`, that of `out`."""
        return self._apply("sigmoid_grad", {"x": x, "out_grad": out_grad}, {})

    def sign(self, x: TensorLike) -> T:
        """-1, 0 or 1 by the sign of `x`. NaN stays."""
        return self._apply("sign", {"x": x}, {})["out"]

    def silu(self, x: TensorLike) -> T:
        """`x * sigmoid(x)`, which is 0 at minus infinity."""
        return self._apply("silu", {"x": x}, {})["out"]

    def silu_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `silu` for each float input, given `out_grad`, that of `out`."""
        return self._apply("silu_grad", {"x": x, "out_grad": out_grad}, {})

    def sin(self, x: TensorLike) -> T:
        """The sine of `x` radians."""
        return self._apply("sin", {"x": x}, {})["out"]

    def sin_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `sin` for each float input, given `out_grad`, that of `out`."""
        return self._apply("sin_grad", {"x": x, "out_grad": out_grad}, {})

    def slice(self, x: TensorLike, axes: Sequence[int], starts: Sequence[specs.Size], ends: Sequence[specs.Size]) -> T:
        """`x[start:end]` along each of `axes`, clamped as in Python."""
        return self._apply("slice", {"x": x}, {"axes": axes, "starts": starts, "ends": ends})["out"]

    def slice_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axes: Sequence[int],
        starts: Sequence[specs.Size],
        ends: Sequence[specs.Size],
    ) -> dict[str, T]:
        """The gradient of `slice` for each float input, given `out_grad`, that of `out`."""
        return self._apply("slice_grad", {"x": x, "out_grad": out_grad}, {"axes": axes, "starts": starts, "ends": ends})

    def softmax(self, x: TensorLike, axis: int = -1, dtype: specs.DTypeLike | None = None) -> T:
        """`exp(x)` over its sum along an axis. `dtype` casts `x` first."""
        return self._apply("softmax", {"x": x}, {"axis": axis, "dtype": dtype})["out"]

    def softmax_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axis: int = -1,
        dtype: specs.DTypeLike | None = None,
    ) -> dict[str, T]:
        """The gradient of `softmax` for each float input, given `out_grad`, that of `out`."""
        return self._apply("softmax_grad", {"x": x, "out_grad": out_grad}, {"axis": axis, "dtype": dtype})

    def softplus(self, x: TensorLike, beta: int | float = 1, threshold: int | float = 20) -> T:
        """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is above `threshold`."""
        return self._apply("softplus", {"x": x}, {"beta": beta, "threshold": threshold})["out"]

    def softplus_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        beta: int | float = 1,
        threshold: int | float = 20,
    ) -> dict[str, T]:
        """The gradient of `softplus` for each float input, given `out_grad`, that of `out`."""
        return self._apply("softplus_grad", {"x": x, "out_grad": out_grad}, {"beta": beta, "threshold": threshold})

    def sort(self, x: TensorLike, axis: int = -1, descending: bool = False, stable: bool = False) -> T:
        """`x` in order along an axis. Always stable."""
        return self._apply("sort", {"x": x}, {"axis": axis, "descending": descending, "stable": stable})["out"]

    def sort_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axis: int = -1,
        descending: bool = False,
        stable: bool = False,
    ) -> dict[str, T]:
        """The gradient of `sort` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "sort_grad",
            {"x": x, "out_grad": out_grad},
            {"axis": axis, "descending": descending, "stable": stable},
        )

    def split(self, x: TensorLike, num_or_sections: specs.Size | Sequence[specs.Size], axis: int = 0) -> list[T]:
        """Cuts an axis into a fixed number of equal parts, or into parts of given sizes, with -1 for what is left."""
        return self._apply("split", {"x": x}, {"num_or_sections": num_or_sections, "axis": axis})["out"]

    def split_grad(
        self,
        x: TensorLike,
        out_grad: Iterable[TensorLike],
        num_or_sections: specs.Size | Sequence[specs.Size],
        axis: int = 0,
    ) -> dict[str, T]:
        """The gradient of `split` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "split_grad",
            {"x": x, "out_grad": Items(out_grad)},
            {"num_or_sections": num_or_sections, "axis": axis},
        )

    def sqrt(self, x: TensorLike) -> T:
        """The square root."""
        return self._apply("sqrt", {"x": x}, {})["out"]

    def sqrt_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `sqrt` for each float input, given `out_grad`, that of `out`."""
        return self._apply("sqrt_grad", {"x": x, "out_grad": out_grad}, {})

    def square(self, x: TensorLike) -> T:
        """`x * x`."""
        return self._apply("square", {"x": x}, {})["out"]

    def square_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `square` for each float input, given `out_grad`, that of `out`."""
        return self._apply("square_grad", {"x": x, "out_grad": out_grad}, {})

    def squeeze(self, x: TensorLike, axis: int | Sequence[int] | None = None) -> T:
        """Drops those of the named axes, or of all axes, whose size is 1."""
        return self._apply("squeeze", {"x": x}, {"axis": axis})["out"]

    def squeeze_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axis: int | Sequence[int] | None = None,
    ) -> dict[str, T]:
        """The gradient of `squeeze` for each float input, given `out_grad`, that of `out`."""
        return self._apply("squeeze_grad", {"x": x, "out_grad": out_grad}, {"axis": axis})

    def stack(self, x: Iterable[TensorLike], axis: int = 0) -> T:
        """Joins tensors of one shape along a new axis."""
        return self._apply("stack", {"x": Items(x)}, {"axis": axis})["out"]

    def stack_grad(self, x: Iterable[TensorLike], out_grad: TensorLike, axis: int = 0) -> dict[str, list[T]]:
        """The gradient of `stack` for each float input, given `out_grad`, that of `out`."""
        return self._apply("stack_grad", {"x": Items(x), "out_grad": out_grad}, {"axis": axis})

    def stop_gradient(self, x: TensorLike) -> T:
        """`x` itself, but a constant to `grad`."""
        return self._apply("stop_gradient", {"x": x}, {})["out"]

    def strided_slice(
        self,
        x: TensorLike,
        axes: Sequence[int],
        starts: Sequence[specs.Size],
        ends: Sequence[specs.Size],
        strides: Sequence[int],
    ) -> T:
        """`x[start:end:stride]` along each of `axes`, clamped as in Python."""
        return self._apply(
            "strided_slice",
            {"x": x},
            {"axes": axes, "starts": starts, "ends": ends, "strides": strides},
        )["out"]

    def strided_slice_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axes: Sequence[int],
        starts: Sequence[specs.Size],
        ends: Sequence[specs.Size],
        strides: Sequence[int],
    ) -> dict[str, T]:
        """The gradient of `strided_slice` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "strided_slice_grad",
            {"x": x, "out_grad": out_grad},
            {"axes": axes, "starts": starts, "ends": ends, "strides": strides},
        )

    def subtract(self, x: TensorLike, y: TensorLike, alpha: int | float = 1) -> T:
        """`x - alpha * y`."""
        return self._apply("subtract", {"x": x, "y": y}, {"alpha": alpha})["out"]

    def subtract_grad(self, x: TensorLike, y: TensorLike, out_grad: TensorLike, alpha: int | float = 1) -> dict[str, T]:
        """The gradient of `subtract` for each float input, given `out_grad`, that of `out`."""
        return self._apply("subtract_grad", {"x": x, "y": y, "out_grad": out_grad}, {"alpha": alpha})

    def sum(
        self,
        x: TensorLike,
        axis: int | Sequence[int] | None = None,
        dtype: specs.DTypeLike | None = None,
        keepdim: bool = False,
    ) -> T:
        """The sum, which is int64 for bool and integers. `dtype` casts `x` first."""
        return self._apply("sum", {"x": x}, {"axis": axis, "dtype": dtype, "keepdim": keepdim})["out"]

    def sum_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axis: int | Sequence[int] | None = None,
        dtype: specs.DTypeLike | None = None,
        keepdim: bool = False,
    ) -> dict[str, T]:
        """The gradient of `sum` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "sum_grad",
            {"x": x, "out_grad": out_grad},
            {"axis": axis, "dtype": dtype, "keepdim": keepdim},
        )

    def swiglu(self, x: TensorLike, y: TensorLike | None = None) -> T:
        """`silu(x) * y`, for equal shapes. Without `y`, the two are the halves of the last axis of `x`."""
        return self._apply("swiglu", {"x": x, "y": y}, {})["out"]

    def swiglu_grad(self, x: TensorLike, out_grad: TensorLike, y: TensorLike | None = None) -> dict[str, T]:
        """The gradient of `swiglu` for each float input, given `out_grad`, that of `out`."""
        return self._apply("swiglu_grad", {"x": x, "y": y, "out_grad": out_grad}, {})

    def take_along_axis(self, x: TensorLike, indices: TensorLike, axis: int, broadcast: bool = True) -> T:
        """For each of `indices`, the element of `x` at that place along `axis`, and at its own place off it."""
        return self._apply(
            "take_along_axis",
            {"x": x, "indices": indices},
            {"axis": axis, "broadcast": broadcast},
        )["out"]

    def take_along_axis_grad(
        self,
        x: TensorLike,
        indices: TensorLike,
        out_grad: TensorLike,
        axis: int,
        broadcast: bool = True,
    ) -> dict[str, T]:
        """The gradient of `take_along_axis` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "take_along_axis_grad",
            {"x": x, "indices": indices, "out_grad": out_grad},
            {"axis": axis, "broadcast": broadcast},
        )

    def tanh(self, x: TensorLike) -> T:
        """The hyperbolic tangent."""
        return self._apply("tanh", {"x": x}, {})["out"]

    def tanh_grad(self, x: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `tanh` for each float input, given `out_grad`, that of `out`."""
        return self._apply("tanh_grad", {"x": x, "out_grad": out_grad}, {})

    def tile(self, x: TensorLike, repeat_times: Sequence[specs.Size]) -> T:
        """Repeats `x` along each axis. The shorter of its shape and `repeat_times` gains leading 1s."""
        return self._apply("tile", {"x": x}, {"repeat_times": repeat_times})["out"]

    def tile_grad(self, x: TensorLike, out_grad: TensorLike, repeat_times: Sequence[specs.Size]) -> dict[str, T]:
        """The gradient of `tile` for each float input, given `out_grad`, that of `out`."""
        return self._apply("tile_grad", {"x": x, "out_grad": out_grad}, {"repeat_times": repeat_times})

    def topk(
        self,
        x: TensorLike,
        k: specs.Size,
        axis: int | None = None,
        largest: bool = True,
        sorted: bool = True,
    ) -> tuple[T, T]:
        """The `k` largest or smallest elements along an axis, by default the last, and their indices. Always sorted."""
        outputs = self._apply("topk", {"x": x}, {"k": k, "axis": axis, "largest": largest, "sorted": sorted})
        return outputs["values"], outputs["indices"]

    def topk_grad(
        self,
        x: TensorLike,
        values_grad: TensorLike,
        k: specs.Size,
        axis: int | None = None,
        largest: bool = True,
        sorted: bool = True,
    ) -> dict[str, T]:
        """The gradient of `topk` for each float input, given `values_grad`, that of `values`."""
        return self._apply(
            "topk_grad",
            {"x": x, "values_grad": values_grad},
            {"k": k, "axis": axis, "largest": largest, "sorted": sorted},
        )

    def transpose(self, x: TensorLike, perm: Sequence[int]) -> T:
        """`x` with its axes in the order `perm`."""
        return self._apply("transpose", {"x": x}, {"perm": perm})["out"]

    def transpose_grad(self, x: TensorLike, out_grad: TensorLike, perm: Sequence[int]) -> dict[str, T]:
        """The gradient of `transpose` for each float input, given `out_grad`, that of `out`."""
        return self._apply("transpose_grad", {"x": x, "out_grad": out_grad}, {"perm": perm})

    def tril(self, x: TensorLike, diagonal: specs.Size = 0) -> T:
        """Zeroes what is above a diagonal of the last two axes. The main one is 0, and those above it are positive."""
        return self._apply("tril", {"x": x}, {"diagonal": diagonal})["out"]

    def tril_grad(self, x: TensorLike, out_grad: TensorLike, diagonal: specs.Size = 0) -> dict[str, T]:
        """The gradient of `tril` for each float input, given `out_grad`, that of `out`."""
        return self._apply("tril_grad", {"x": x, "out_grad": out_grad}, {"diagonal": diagonal})

    def triu(self, x: TensorLike, diagonal: specs.Size = 0) -> T:
        """Zeroes what is below a diagonal of the last two axes. The main one is 0, and those above it are positive."""
        return self._apply("triu", {"x": x}, {"diagonal": diagonal})["out"]

    def triu_grad(self, x: TensorLike, out_grad: TensorLike, diagonal: specs.Size = 0) -> dict[str, T]:
        """The gradient of `triu` for each float input, given `out_grad`, that of `out`."""
        return self._apply("triu_grad", {"x": x, "out_grad": out_grad}, {"diagonal": diagonal})

    def uniform(
        self,
        shape: Sequence[specs.Size],
        dtype: specs.DTypeLike | None = None,
        min: int | float = -1.0,
        max: int | float = 1.0,
        seed: int = 0,
    ) -> T:
        """Random numbers, uniform from `min` up to but never at `max`. The same seed always gives the same ones."""
        return self._apply("uniform", {}, {"shape": shape, "dtype": dtype, "min": min, "max": max, "seed": seed})["out"]

    def unsqueeze(self, x: TensorLike, axis: int | Sequence[int]) -> T:
        """Inserts an axis of size 1 at each place named, one after another."""
        return self._apply("unsqueeze", {"x": x}, {"axis": axis})["out"]

    def unsqueeze_grad(self, x: TensorLike, out_grad: TensorLike, axis: int | Sequence[int]) -> dict[str, T]:
        """The gradient of `unsqueeze` for each float input, given `out_grad`, that of `out`."""
        return self._apply("unsqueeze_grad", {"x": x, "out_grad": out_grad}, {"axis": axis})

    def var(
        self,
        x: TensorLike,
        axis: int | Sequence[int] | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        correction: int | float = 1,
    ) -> T:
        """The squared deviations from the mean, summed and divided by their count less `correction`.

        `unbiased` is another way to give a correction of 1 or 0.
        """
        return self._apply(
            "var",
            {"x": x},
            {"axis": axis, "unbiased": unbiased, "keepdim": keepdim, "correction": correction},
        )["out"]

    def var_grad(
        self,
        x: TensorLike,
        out_grad: TensorLike,
        axis: int | Sequence[int] | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        correction: int | float = 1,
    ) -> dict[str, T]:
        """The gradient of `var` for each float input, given `out_grad`, that of `out`."""
        return self._apply(
            "var_grad",
            {"x": x, "out_grad": out_grad},
            {"axis": axis, "unbiased": unbiased, "keepdim": keepdim, "correction": correction},
        )

    def where(self, condition: TensorLike, x: TensorLike, y: TensorLike) -> T:
        """`x` where `condition` holds and `y` elsewhere. All three broadcast."""
        return self._apply("where", {"condition": condition, "x": x, "y": y}, {})["out"]

    def where_grad(self, condition: TensorLike, x: TensorLike, y: TensorLike, out_grad: TensorLike) -> dict[str, T]:
        """The gradient of `where` for each float input, given `out_grad`, that of `out`."""
        return self._apply("where_grad", {"condition": condition, "x": x, "y": y, "out_grad": out_grad}, {})


class HandleMethods(ABC):
    """The ops whose first input is one tensor: this one."""

    @abstractmethod
    def _apply(self, op: str, inputs: dict[str, Any], attrs: dict[str, Any]) -> dict[str, Any]:
        """The op's outputs, by name."""

    def abs(self) -> Handle:
        """`|x|`."""
        return self._apply("abs", {"x": self}, {})["out"]

    def add(self, y: TensorLike, alpha: int | float = 1) -> Handle:
        """`x + alpha * y`. For bool it is `or`."""
        return self._apply("add", {"x": self, "y": y}, {"alpha": alpha})["out"]

    def all(self, axis: int | Sequence[int] | None = None, keepdim: bool = False) -> Handle:
        """Whether every element is non-zero."""
        return self._apply("all", {"x": self}, {"axis": axis, "keepdim": keepdim})["out"]

    def any(self, axis: int | Sequence[int] | None = None, keepdim: bool = False) -> Handle:
        """Whether some element is non-zero."""
        return self._apply("any", {"x": self}, {"axis": axis, "keepdim": keepdim})["out"]

    def argmax(
        self,
        axis: int | None = None,
        keepdim: bool = False,
        dtype: Literal["int32", "int64"] = "int64",
    ) -> Handle:
        """The index of the first NaN, or else of the first largest element. With no axis it counts through all of `x`.
        """
        return self._apply("argmax", {"x": self}, {"axis": axis, "keepdim": keepdim, "dtype": dtype})["out"]

    def argmin(
        self,
        axis: int | None = None,
        keepdim: bool = False,
        dtype: Literal["int32", "int64"] = "int64",
    ) -> Handle:
        """The index of the first NaN, or else of the first smallest element. With no axis it counts through all of `x`.
        """
        return self._apply("argmin", {"x": self}, {"axis": axis, "keepdim": keepdim, "dtype": dtype})["out"]

    def argsort(self, axis: int = -1, descending: bool = False, stable: bool = False) -> Handle:
        """The int64 indices that put `x` in order along an axis. Always stable."""
        return self._apply("argsort", {"x": self}, {"axis": axis, "descending": descending, "stable": stable})["out"]

    def assign(self) -> Handle:
        """`x` itself. An uninitialised tensor comes back as it came."""
        return self._apply("assign", {"x": self}, {})["out"]

    def cast(self, dtype: specs.DTypeLike) -> Handle:
        """`x` as `dtype`. Floats become integers by truncating and saturating, with 0 for NaN; integers wrap."""
        return self._apply("cast", {"x": self}, {"dtype": dtype})["out"]

    def ceil(self) -> Handle:
        """Rounds up to a whole number."""
        return self._apply("ceil", {"x": self}, {})["out"]

    def clip(self, min: int | float | None = None, max: int | float | None = None) -> Handle:
        """Limits `x` to the range from `min` to `max`. A float bound makes integers float32."""
        return self._apply("clip", {"x": self}, {"min": min, "max": max})["out"]

    def cos(self) -> Handle:
        """The cosine of `x` radians."""
        return self._apply("cos", {"x": self}, {})["out"]

    def cross_entropy(
        self,
        label: TensorLike,
        weight: TensorLike | None = None,
        ignore_index: int = -100,
        reduction: Literal["mean", "sum", "none"] = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: int | float = 0.0,
    ) -> Handle:
        """The cross entropy of logits `x`, or without `use_softmax` of probabilities, against classes or soft labels.

        `weight` has an entry for each class. "mean" divides by the weight of the rows that are not ignored.
        """
        return self._apply(
            "cross_entropy",
            {"x": self, "label": label, "weight": weight},
            {
                "ignore_index": ignore_index,
                "reduction": reduction,
                "soft_label": soft_label,
                "axis": axis,
                "use_softmax": use_softmax,
                "label_smoothing": label_smoothing,
            },
        )["out"]

    def cumsum(self, axis: int | None = None, dtype: specs.DTypeLike | None = None) -> Handle:
        """The running sum along an axis, or through all of `x` flattened. int64 for integers; `dtype` casts `x` first.
        """
        return self._apply("cumsum", {"x": self}, {"axis": axis, "dtype": dtype})["out"]

    def divide(self, y: TensorLike, rounding_mode: Literal["trunc", "floor"] | None = None) -> Handle:
        """`x / y`, which is float32 for integers. With `rounding_mode` the quotient is whole and keeps the dtype."""
        return self._apply("divide", {"x": self, "y": y}, {"rounding_mode": rounding_mode})["out"]

    def embedding(self, weight: TensorLike, padding_idx: specs.Size | None = None) -> Handle:
        """The rows of `weight` that the ids `x` name. The row `padding_idx` reads as zeros, and has no gradient."""
        return self._apply("embedding", {"x": self, "weight": weight}, {"padding_idx": padding_idx})["out"]

    def equal(self, y: TensorLike) -> Handle:
        """`x == y`."""
        return self._apply("equal", {"x": self, "y": y}, {})["out"]

    def erf(self) -> Handle:
        """The error function."""
        return self._apply("erf", {"x": self}, {})["out"]

    def exp(self) -> Handle:
        """`e ** x`."""
        return self._apply("exp", {"x": self}, {})["out"]

    def expand(self, shape: Sequence[specs.Size]) -> Handle:
        """Broadcasts `x` to `shape`, in which -1 keeps a size of `x`."""
        return self._apply("expand", {"x": self}, {"shape": shape})["out"]

    def expm1(self) -> Handle:
        """`exp(x) - 1`, accurate near 0."""
        return self._apply("expm1", {"x": self}, {})["out"]

    def flatten(self, start_axis: int = 0, stop_axis: int = -1) -> Handle:
        """Merges the axes from `start_axis` to `stop_axis`, both included."""
        return self._apply("flatten", {"x": self}, {"start_axis": start_axis, "stop_axis": stop_axis})["out"]

    def flip(self, axis: int | Sequence[int]) -> Handle:
        """Reverses the order of elements along each axis named."""
        return self._apply("flip", {"x": self}, {"axis": axis})["out"]

    def floor(self) -> Handle:
        """Rounds down to a whole number."""
        return self._apply("floor", {"x": self}, {})["out"]

    def floor_divide(self, y: TensorLike) -> Handle:
        """`x // y` as in Python. An integer zero divisor is an error."""
        return self._apply("floor_divide", {"x": self, "y": y}, {})["out"]

    def gather(self, index: TensorLike, axis: int | None = None) -> Handle:
        """As `index_select`, along axis 0 unless another is named. A 0-d `index` drops the axis."""
        return self._apply("gather", {"x": self, "index": index}, {"axis": axis})["out"]

    def gather_nd(self, index: TensorLike) -> Handle:
        """The elements or slices of `x` at the coordinates that lie along the last axis of `index`."""
        return self._apply("gather_nd", {"x": self, "index": index}, {})["out"]

    def gather_tree(self, parents: TensorLike) -> Handle:
        """The whole sequences of a beam search, found by following `parents` back. Both are [time, batch, beam]."""
        return self._apply("gather_tree", {"ids": self, "parents": parents}, {})["out"]

    def gelu(self, approximate: bool = False) -> Handle:
        """`x` times the normal distribution function of `x`, or times its approximation by tanh."""
        return self._apply("gelu", {"x": self}, {"approximate": approximate})["out"]

    def greater_equal(self, y: TensorLike) -> Handle:
        """`x >= y`."""
        return self._apply("greater_equal", {"x": self, "y": y}, {})["out"]

    def greater_than(self, y: TensorLike) -> Handle:
        """`x > y`."""
        return self._apply("greater_than", {"x": self, "y": y}, {})["out"]

    def index_add(self, index: TensorLike, value: TensorLike, axis: int, alpha: int | float = 1) -> Handle:
        """`x` with `alpha` times each slice of `value` added to the slice that `index` names. Repeats add up."""
        return self._apply(
            "index_add",
            {"x": self, "index": index, "value": value},
            {"axis": axis, "alpha": alpha},
        )["out"]

    def index_select(self, index: TensorLike, axis: int = 0) -> Handle:
        """The slices of `x` along `axis` that the vector `index` names."""
        return self._apply("index_select", {"x": self, "index": index}, {"axis": axis})["out"]

    def isfinite(self) -> Handle:
        """Whether `x` is neither infinite nor NaN."""
        return self._apply("isfinite", {"x": self}, {})["out"]

    def isinf(self) -> Handle:
        """Whether `x` is infinite, of either sign."""
        return self._apply("isinf", {"x": self}, {})["out"]

    def isnan(self) -> Handle:
        """Whether `x` is NaN."""
        return self._apply("isnan", {"x": self}, {})["out"]

    def layer_norm(
        self,
        normalized_shape: specs.Size | Sequence[specs.Size],
        weight: TensorLike | None = None,
        bias: TensorLike | None = None,
        epsilon: int | float = 1e-05,
    ) -> Handle:
        """`(x - mean) / sqrt(variance + epsilon) * weight + bias` over the last axes. `weight` and `bias` are flat."""
        return self._apply(
            "layer_norm",
            {"x": self, "weight": weight, "bias": bias},
            {"normalized_shape": normalized_shape, "epsilon": epsilon},
        )["out"]

    def leaky_relu(self, negative_slope: int | float = 0.01) -> Handle:
        """`x` where it is positive, and `negative_slope * x` elsewhere."""
        return self._apply("leaky_relu", {"x": self}, {"negative_slope": negative_slope})["out"]

    def less_equal(self, y: TensorLike) -> Handle:
        """`x <= y`."""
        return self._apply("less_equal", {"x": self, "y": y}, {})["out"]

    def less_than(self, y: TensorLike) -> Handle:
        """`x < y`."""
        return self._apply("less_than", {"x": self, "y": y}, {})["out"]

    def linear(self, weight: TensorLike, bias: TensorLike | None = None) -> Handle:
        """`x @ weight + bias`, with `weight` as [in, out] and `bias` as [out]."""
        return self._apply("linear", {"x": self, "weight": weight, "bias": bias}, {})["out"]

    def log(self) -> Handle:
        """The natural logarithm."""
        return self._apply("log", {"x": self}, {})["out"]

    def log1p(self) -> Handle:
        """`log(1 + x)`, accurate near 0."""
        return self._apply("log1p", {"x": self}, {})["out"]

    def log2(self) -> Handle:
        """The logarithm to base 2."""
        return self._apply("log2", {"x": self}, {})["out"]

    def log_softmax(self, axis: int = -1, dtype: specs.DTypeLike | None = None) -> Handle:
        """The logarithm of `softmax`, right however far below the maximum an element is."""
        return self._apply("log_softmax", {"x": self}, {"axis": axis, "dtype": dtype})["out"]

    def logical_and(self, y: TensorLike) -> Handle:
        """Whether `x` and `y` are both non-zero."""
        return self._apply("logical_and", {"x": self, "y": y}, {})["out"]

    def logical_not(self) -> Handle:
        """Whether `x` is zero."""
        return self._apply("logical_not", {"x": self}, {})["out"]

    def logical_or(self, y: TensorLike) -> Handle:
        """Whether `x` or `y` is non-zero."""
        return self._apply("logical_or", {"x": self, "y": y}, {})["out"]

    def logical_xor(self, y: TensorLike) -> Handle:
        """Whether exactly one of `x` and `y` is non-zero."""
        return self._apply("logical_xor", {"x": self, "y": y}, {})["out"]

    def logsumexp(self, axis: int | Sequence[int] | None = None, keepdim: bool = False) -> Handle:
        """`log(sum(exp(x)))`, without overflow."""
        return self._apply("logsumexp", {"x": self}, {"axis": axis, "keepdim": keepdim})["out"]

    def matmul(self, y: TensorLike, transpose_x: bool = False, transpose_y: bool = False) -> Handle:
        """The matrix product over the last two axes; the others broadcast. A vector ignores its transpose flag."""
        return self._apply(
            "matmul",
            {"x": self, "y": y},
            {"transpose_x": transpose_x, "transpose_y": transpose_y},
        )["out"]

    def max(self, axis: int | Sequence[int] | None = None, keepdim: bool = False) -> Handle:
        """The largest element, or NaN if there is one. An empty axis is an error."""
        return self._apply("max", {"x": self}, {"axis": axis, "keepdim": keepdim})["out"]

    def maximum(self, y: TensorLike) -> Handle:
        """The larger of `x` and `y`, or NaN if either is."""
        return self._apply("maximum", {"x": self, "y": y}, {})["out"]

    def mean(
        self,
        axis: int | Sequence[int] | None = None,
        keepdim: bool = False,
        dtype: specs.DTypeLike | None = None,
    ) -> Handle:
        """The mean, which is NaN over nothing. `dtype` casts `x` first."""
        return self._apply("mean", {"x": self}, {"axis": axis, "keepdim": keepdim, "dtype": dtype})["out"]

    def min(self, axis: int | Sequence[int] | None = None, keepdim: bool = False) -> Handle:
        """The smallest element, or NaN if there is one. An empty axis is an error."""
        return self._apply("min", {"x": self}, {"axis": axis, "keepdim": keepdim})["out"]

    def minimum(self, y: TensorLike) -> Handle:
        """The smaller of `x` and `y`, or NaN if either is."""
        return self._apply("minimum", {"x": self, "y": y}, {})["out"]

    def multiply(self, y: TensorLike) -> Handle:
        """`x * y`. For bool it is `and`."""
        return self._apply("multiply", {"x": self, "y": y}, {})["out"]

    def neg(self) -> Handle:
        """`-x`."""
        return self._apply("neg", {"x": self}, {})["out"]

    def not_equal(self, y: TensorLike) -> Handle:
        """`x != y`."""
        return self._apply("not_equal", {"x": self, "y": y}, {})["out"]

    def one_hot(self, num_classes: specs.Size) -> Handle:
        """For each class in `x`, a float32 row of `num_classes` zeros with a 1 at that class."""
        return self._apply("one_hot", {"x": self}, {"num_classes": num_classes})["out"]

    def pad(
        self,
        pad: Sequence[specs.Size],
        mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
        value: int | float | bool = 0,
        data_format: Literal["NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"] | None = None,
        pad_from_left_axis: bool = True,
    ) -> Handle:
        """Surrounds `x` with `value`, or with its own elements. `pad` holds pairs of widths, before and after.

        With a pair for every axis they run from the first axis, unless `pad_from_left_axis` is false. Fewer pairs run
        backwards from the last axis, or from the one before it if `data_format` puts the channels last.
        """
        return self._apply(
            "pad",
            {"x": self},
            {
                "pad": pad,
                "mode": mode,
                "value": value,
                "data_format": data_format,
                "pad_from_left_axis": pad_from_left_axis,
            },
        )["out"]

    def pow(self, y: TensorLike) -> Handle:
        """`x ** y`. For integers it is exact, and a negative exponent truncates toward 0."""
        return self._apply("pow", {"x": self, "y": y}, {})["out"]

    def prod(
        self,
        axis: int | Sequence[int] | None = None,
        keepdim: bool = False,
        dtype: specs.DTypeLike | None = None,
    ) -> Handle:
        """The product, which is int64 for integers. `dtype` casts `x` first."""
        return self._apply("prod", {"x": self}, {"axis": axis, "keepdim": keepdim, "dtype": dtype})["out"]

    def put_along_axis(
        self,
        indices: TensorLike,
        values: TensorLike,
        axis: int,
        reduce: Literal["assign", "add", "mul", "multiply", "mean", "amin", "amax"] = "assign",
        include_self: bool = True,
        broadcast: bool = True,
    ) -> Handle:
        """`x` with `values` written where `take_along_axis` would read, or folded in by `reduce`.

        Without `include_self`, an element of `x` that is written to takes no part in the fold.
        """
        return self._apply(
            "put_along_axis",
            {"x": self, "indices": indices, "values": values},
            {"axis": axis, "reduce": reduce, "include_self": include_self, "broadcast": broadcast},
        )["out"]

    def reciprocal(self) -> Handle:
        """`1 / x`."""
        return self._apply("reciprocal", {"x": self}, {})["out"]

    def relu(self) -> Handle:
        """`x` where it is positive or NaN, and 0 elsewhere."""
        return self._apply("relu", {"x": self}, {})["out"]

    def remainder(self, y: TensorLike) -> Handle:
        """`x % y` as in Python, with the sign of `y`. An integer zero divisor is an error."""
        return self._apply("remainder", {"x": self, "y": y}, {})["out"]

    def reshape(self, shape: Sequence[specs.Size]) -> Handle:
        """The elements of `x` in another shape. One -1 takes what is left, and a 0 copies that size of a non-empty `x`.
        """
        return self._apply("reshape", {"x": self}, {"shape": shape})["out"]

    def reshard(self, dist: specs.Dist) -> Handle:
        """`x` itself, moved to the layout `dist`. An uninitialised tensor takes the layout, and nothing moves."""
        return self._apply("reshard", {"x": self}, {"dist": dist})["out"]

    def rms_norm(
        self,
        normalized_shape: Sequence[specs.Size],
        weight: TensorLike | None = None,
        eps: int | float = 1e-05,
    ) -> Handle:
        """`x / sqrt(mean(x * x) + eps) * weight` over the last axes. `weight` is flat, or has `normalized_shape`."""
        return self._apply(
            "rms_norm",
            {"x": self, "weight": weight},
            {"normalized_shape": normalized_shape, "eps": eps},
        )["out"]

    def round(self, decimals: int = 0) -> Handle:
        """Rounds half to even, keeping `decimals` digits after the point. A negative count rounds to tens, and so on.
        """
        return self._apply("round", {"x": self}, {"decimals": decimals})["out"]

    def rsqrt(self) -> Handle:
        """`1 / sqrt(x)`."""
        return self._apply("rsqrt", {"x": self}, {})["out"]

    def scale(self, scale: int | float = 1.0, bias: int | float = 0.0, bias_after_scale: bool = True) -> Handle:
        """`scale * x + bias`, or `scale * (x + bias)`. Integers stay integers unless one of the two has a fraction."""
        return self._apply(
            "scale",
            {"x": self},
            {"scale": scale, "bias": bias, "bias_after_scale": bias_after_scale},
        )["out"]

    def scaled_dot_product_attention(
        self,
        key: TensorLike,
        value: TensorLike,
        attn_mask: TensorLike | None = None,
        is_causal: bool = False,
        scale: int | float | None = None,
        enable_gqa: bool = True,
    ) -> Handle:
        """`softmax(scale * query @ key.T + attn_mask) @ value` for each head, over [batch, seq, heads, dim] or no
        batch.

        Neighbouring query heads may share a key head. The mask broadcasts to [batch, heads, query seq, key seq], and if
        it is bool, true means attend. `is_causal` lets query i see keys 0 to i. `scale` defaults to `1 / sqrt(dim)`.
        """
        return self._apply(
            "scaled_dot_product_attention",
            {"query": self, "key": key, "value": value, "attn_mask": attn_mask},
            {"is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa},
        )["out"]

    def sigmoid(self) -> Handle:
        """`1 / (1 + exp(-x))`."""
        return self._apply("sigmoid", {"x": self}, {})["out"]

    def sign(self) -> Handle:
        """-1, 0 or 1 by the sign of `x`. NaN stays."""
        return self._apply("sign", {"x": self}, {})["out"]

    def silu(self) -> Handle:
        """`x * sigmoid(x)`, which is 0 at minus infinity."""
        return self._apply("silu", {"x": self}, {})["out"]

    def sin(self) -> Handle:
        """The sine of `x` radians."""
        return self._apply("sin", {"x": self}, {})["out"]

    def slice(self, axes: Sequence[int], starts: Sequence[specs.Size], ends: Sequence[specs.Size]) -> Handle:
        """`x[start:end]` along each of `axes`, clamped as in Python."""
        return self._apply("slice", {"x": self}, {"axes": axes, "starts": starts, "ends": ends})["out"]

    def softmax(self, axis: int = -1, dtype: specs.DTypeLike | None = None) -> Handle:
        """`exp(x)` over its sum along an axis. `dtype` casts `x` first."""
        return self._apply("softmax", {"x": self}, {"axis": axis, "dtype": dtype})["out"]

    def softplus(self, beta: int | float = 1, threshold: int | float = 20) -> Handle:
        """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is above `threshold`."""
        return self._apply("softplus", {"x": self}, {"beta": beta, "threshold": threshold})["out"]

    def sort(self, axis: int = -1, descending: bool = False, stable: bool = False) -> Handle:
        """`x` in order along an axis. Always stable."""
        return self._apply("sort", {"x": self}, {"axis": axis, "descending": descending, "stable": stable})["out"]

    def split(self, num_or_sections: specs.Size | Sequence[specs.Size], axis: int = 0) -> list[Handle]:
        """Cuts an axis into a fixed number of equal parts, or into parts of given sizes, with -1 for what is left."""
        return self._apply("split", {"x": self}, {"num_or_sections": num_or_sections, "axis": axis})["out"]

    def sqrt(self) -> Handle:
        """The square root."""
        return self._apply("sqrt", {"x": self}, {})["out"]

    def square(self) -> Handle:
        """`x * x`."""
        return self._apply("square", {"x": self}, {})["out"]

    def squeeze(self, axis: int | Sequence[int] | None = None) -> Handle:
        """Drops those of the named axes, or of all axes, whose size is 1."""
        return self._apply("squeeze", {"x": self}, {"axis": axis})["out"]

    def stop_gradient(self) -> Handle:
        """`x` itself, but a constant to `grad`."""
        return self._apply("stop_gradient", {"x": self}, {})["out"]

    def strided_slice(
        self,
        axes: Sequence[int],
        starts: Sequence[specs.Size],
        ends: Sequence[specs.Size],
        strides: Sequence[int],
    ) -> Handle:
        """`x[start:end:stride]` along each of `axes`, clamped as in Python."""
        return self._apply(
            "strided_slice",
            {"x": self},
            {"axes": axes, "starts": starts, "ends": ends, "strides": strides},
        )["out"]

    def subtract(self, y: TensorLike, alpha: int | float = 1) -> Handle:
        """`x - alpha * y`."""
        return self._apply("subtract", {"x": self, "y": y}, {"alpha": alpha})["out"]

    def sum(
        self,
        axis: int | Sequence[int] | None = None,
        dtype: specs.DTypeLike | None = None,
        keepdim: bool = False,
    ) -> Handle:
        """The sum, which is int64 for bool and integers. `dtype` casts `x` first."""
        return self._apply("sum", {"x": self}, {"axis": axis, "dtype": dtype, "keepdim": keepdim})["out"]

    def swiglu(self, y: TensorLike | None = None) -> Handle:
        """`silu(x) * y`, for equal shapes. Without `y`, the two are the halves of the last axis of `x`."""
        return self._apply("swiglu", {"x": self, "y": y}, {})["out"]

    def take_along_axis(self, indices: TensorLike, axis: int, broadcast: bool = True) -> Handle:
        """For each of `indices`, the element of `x` at that place along `axis`, and at its own place off it."""
        return self._apply(
            "take_along_axis",
            {"x": self, "indices": indices},
            {"axis": axis, "broadcast": broadcast},
        )["out"]

    def tanh(self) -> Handle:
        """The hyperbolic tangent."""
        return self._apply("tanh", {"x": self}, {})["out"]

    def tile(self, repeat_times: Sequence[specs.Size]) -> Handle:
        """Repeats `x` along each axis. The shorter of its shape and `repeat_times` gains leading 1s."""
        return self._apply("tile", {"x": self}, {"repeat_times": repeat_times})["out"]

    def topk(
        self,
        k: specs.Size,
        axis: int | None = None,
        largest: bool = True,
        sorted: bool = True,
    ) -> tuple[Handle, Handle]:
        """The `k` largest or smallest elements along an axis, by default the last, and their indices. Always sorted."""
        outputs = self._apply("topk", {"x": self}, {"k": k, "axis": axis, "largest": largest, "sorted": sorted})
        return outputs["values"], outputs["indices"]

    def transpose(self, perm: Sequence[int]) -> Handle:
        """`x` with its axes in the order `perm`."""
        return self._apply("transpose", {"x": self}, {"perm": perm})["out"]

    def tril(self, diagonal: specs.Size = 0) -> Handle:
        """Zeroes what is above a diagonal of the last two axes. The main one is 0, and those above it are positive."""
        return self._apply("tril", {"x": self}, {"diagonal": diagonal})["out"]

    def triu(self, diagonal: specs.Size = 0) -> Handle:
        """Zeroes what is below a diagonal of the last two axes. The main one is 0, and those above it are positive."""
        return self._apply("triu", {"x": self}, {"diagonal": diagonal})["out"]

    def unsqueeze(self, axis: int | Sequence[int]) -> Handle:
        """Inserts an axis of size 1 at each place named, one after another."""
        return self._apply("unsqueeze", {"x": self}, {"axis": axis})["out"]

    def var(
        self,
        axis: int | Sequence[int] | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        correction: int | float = 1,
    ) -> Handle:
        """The squared deviations from the mean, summed and divided by their count less `correction`.

        `unbiased` is another way to give a correction of 1 or 0.
        """
        return self._apply(
            "var",
            {"x": self},
            {"axis": axis, "unbiased": unbiased, "keepdim": keepdim, "correction": correction},
        )["out"]

    def where(self, x: TensorLike, y: TensorLike) -> Handle:
        """`x` where `condition` holds and `y` elsewhere. All three broadcast."""
        return self._apply("where", {"condition": self, "x": x, "y": y}, {})["out"]
