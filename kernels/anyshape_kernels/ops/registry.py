"""Makes an op of a typed function, and derives its gradient op.

A function's positional parameters are the op's inputs and its keyword-only ones the attributes. It sees inputs of one
settled dtype, with halves widened to float32, and its results are rounded back once.
"""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import NoneType
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

from anyshape_kernels import primitives as p
from anyshape_kernels.autodiff import gradients
from anyshape_kernels.dims import require, same_shape, show
from anyshape_kernels.dtypes import FLOATS, DType, widened
from anyshape_kernels.errors import Invalid, InvalidShape
from anyshape_kernels.ir import Trace
from anyshape_kernels.ops import examples
from anyshape_kernels.ops.attributes import MAX_RANK, Attribute
from anyshape_kernels.ops.operands import Input, shared_dtype
from anyshape_kernels.value import Value, Weak
from anyshape_kernels.wording import brief, nearest

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = Mapping[str, Any]  # each a Value, a Weak or a list of them
Results = dict[str, Value | list[Value]]
# (the dtype that the inputs share, all attributes) -> the dtype to convert them to
Conversion = Callable[[DType, Mapping[str, Any]], DType]


class Output(NamedTuple):
    name: str
    is_list: bool


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    doc: str
    family: str
    dtypes: tuple[DType, ...]
    inputs: tuple[Input, ...]
    attrs: tuple[Attribute, ...]
    outputs: tuple[Output, ...]
    # The rest is as given to `op`.
    function: Callable[..., Any]
    promotes: bool
    widens: bool
    converts: Conversion | None
    differentiable: bool
    sample: Mapping[str, Any]

    @cached_property
    def example(self) -> dict[str, Any]:
        return examples.request(self.inputs, self.sample)

    def takes_dims(self, attr: str) -> bool:
        """Whether the attribute's integers may be sizes, so that a string in it is a dimension expression."""
        return any(each.name == attr and each.type.takes_dims for each in self.attrs)

    def apply(self, inputs: Arguments, attrs: Mapping[str, Any]) -> Results:
        """Validates a call and traces it."""
        try:
            self._check_inputs(inputs)
            results = self._trace(inputs, self._read_attrs(attrs))
            if (rank := max((x.rank for result in results.values() for x in _items(result)), default=0)) > MAX_RANK:
                raise InvalidShape(f"the result would have {rank} dimensions, and the limit is {MAX_RANK}")
            return results
        except Invalid as error:
            # Op functions blame a parameter by its bare name.
            if error.field and "." not in error.field:
                is_input = any(each.name == error.field for each in self.inputs)
                error.field = f"{'inputs' if is_input else 'attrs'}.{error.field}"
            raise

    def _trace(self, inputs: Arguments, attrs: Mapping[str, Any]) -> Results:
        return self._call(*self._settle(inputs, attrs, "float32"), attrs)

    def _check_inputs(self, inputs: Arguments) -> None:
        _check_names("input", "inputs", inputs, [each.name for each in self.inputs])
        for each in self.inputs:
            given = inputs.get(each.name)
            if given is None:
                if not each.optional:
                    raise Invalid(f"the input {each.name} is missing", field=each.name)
            elif isinstance(given, list) != each.is_list or given == [] or _is_nested(given):
                wanted = "a list of at least one tensor" if each.is_list else "one tensor, not a list of them"
                raise Invalid(f"{each.name} must be {wanted}", field=each.name)

    def _read_attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        if attrs:
            _check_names("attribute", "attrs", attrs, [each.name for each in self.attrs])
        for each in self.attrs:
            if each.required and each.name not in attrs:
                raise Invalid(f"the attribute {each.name} is missing", field=each.name)
        return {each.name: each.read(attrs[each.name]) if each.name in attrs else each.default for each in self.attrs}

    def _operands(self, inputs: Arguments) -> Iterator[tuple[Input, Any]]:
        for each in self.inputs:
            for operand in _items(inputs.get(each.name)):
                yield each, operand

    def _rebuild(self, inputs: Arguments, change: Callable[[Input, Any], Value]) -> dict[str, Any]:
        return {
            each.name: [change(each, item) for item in given] if each.is_list else change(each, given)
            for each in self.inputs
            if (given := inputs.get(each.name)) is not None
        }

    def _settle(self, inputs: Arguments, attrs: Mapping[str, Any], floats: DType) -> tuple[Arguments, DType]:
        """The inputs with weak data typed, as `floats` where nothing else decides, and the dtype to compute in."""
        sharing = [pair for pair in self._operands(inputs) if pair[0].shares_dtype]
        shared = shared_dtype(sharing, self.promotes, floats) if sharing else floats
        dtype = self.converts(shared, attrs) if self.converts else shared

        def typed(declared: Input, operand: Value | Weak) -> Value:
            if isinstance(operand, Value):
                declared.check(operand.dtype)
                return operand
            if not declared.shares_dtype:
                return operand.typed(declared.dtype_alone(operand, dtype if dtype in FLOATS else floats))
            return operand.typed(dtype if dtype in FLOATS else shared)

        return self._rebuild(inputs, typed), dtype

    def _call(self, inputs: Arguments, dtype: DType, attrs: Mapping[str, Any]) -> Results:
        working = widened(dtype) if self.widens else dtype

        def converted(declared: Input, x: Value) -> Value:
            return p.cast(p.cast(x, dtype), working) if declared.shares_dtype else x

        def finished(x: Value) -> Value:
            if x.dtype == working:
                x = p.cast(x, dtype)
            return p.stop_gradient(x) if inputs and x.dtype in FLOATS and not self.differentiable else x

        result = self.function(**self._rebuild(inputs, converted), **attrs)
        return {
            name: [finished(x) for x in value] if is_list else finished(value)
            for (name, is_list), value in zip(self.outputs, result if isinstance(result, tuple) else [result])
        }


@dataclass(frozen=True, eq=False)
class GradientOp(Op):
    """Takes the inputs and attributes of `forward`, and the gradient of its first output."""

    forward: Op

    @cached_property
    def example(self) -> dict[str, Any]:
        request = self.forward.example
        with Trace():
            out = self.forward.apply(examples.placeholders(request), request["attrs"])[self.forward.outputs[0].name]
        return {**request, "inputs": {**request["inputs"], self.inputs[-1].name: examples.ones_like(out)}}

    def _trace(self, inputs: Arguments, attrs: Mapping[str, Any]) -> Results:
        forward, seeds = self.forward, _items(inputs[self.inputs[-1].name])
        floats: DType = next((x.dtype for x in seeds if isinstance(x, Value) and x.dtype in FLOATS), "float32")
        settled, dtype = forward._settle(inputs, attrs, floats)

        # One value may be passed for two inputs, or be computed from another, and each still gets its own gradient.
        variables: dict[str, list[Value]] = {}

        def variable(declared: Input, x: Value) -> Value:
            given = inputs[declared.name]
            if x.dtype not in FLOATS or (declared.takes_number and getattr(given, "number", None) is not None):
                return x
            group = variables.setdefault(f"{declared.name}_grad", [])
            group.append(p.alias(x, label=(declared.name, len(group))))
            return group[-1]

        outs = _items(forward._call(forward._rebuild(settled, variable), dtype, attrs)[forward.outputs[0].name])
        wrt = [x for group in variables.values() for x in group]
        if not wrt:
            raise Invalid("there is no gradient to give: every input is a bare number or an index")
        grads = iter(gradients(outs, self._fitted(seeds, outs), wrt, independent=True))
        return {
            name: [next(grads) for _ in variables[name]] if is_list else next(grads)
            for name, is_list in self.outputs
            if name in variables
        }

    def _fitted(self, seeds: list[Any], outs: list[Value]) -> list[Value]:
        name = self.inputs[-1].name
        if len(seeds) != len(outs):
            raise Invalid(f"{name} needs a tensor for each of the {len(outs)} outputs, not {len(seeds)}", field=name)

        def fitted(seed: Value | Weak, out: Value) -> Value:
            if out.dtype not in FLOATS:
                raise Invalid(f"the output is {out.dtype}, and only floats have gradients")
            grad = seed.typed(out.dtype) if isinstance(seed, Weak) else seed
            if grad.dtype != out.dtype:
                raise Invalid(f"{name} must be {out.dtype} as the output is, but is {grad.dtype}", field=name)
            require(
                same_shape(grad.shape, out.shape),
                lambda: f"{name} must have the output's shape {show(out.shape)}, but has {show(grad.shape)}",
            )
            return grad

        return list(map(fitted, seeds, outs))


OPS: dict[str, Op] = {}


def op(
    dtypes: tuple[DType, ...],
    *,
    grad: bool = True,
    promotes: bool = False,
    widens: bool = True,
    converts: Conversion | None = None,
    example: Mapping[str, Any] | None = None,
) -> Callable[[Function], Function]:
    """Registers a function as an op, named as it is less a trailing underscore, and with `grad` its gradient op.

    promotes: inputs of different float dtypes meet in the wider one, where they would be refused.
    widens: false for an op that only moves elements, and so takes halves as they are.
    converts: for an op that computes in another dtype than that of its inputs.
    example: the inputs and attributes to show, where a 2x3 matrix for each required input will not do.
    """

    def register(function: Function) -> Function:
        signature = inspect.signature(function)
        inputs, attrs = [], []
        for each in signature.parameters.values():
            if each.kind is each.KEYWORD_ONLY:
                required = each.default is each.empty
                attrs.append(Attribute(each.name, each.annotation, required, None if required else each.default))
            else:
                inputs.append(_input(each.name, each.annotation, dtypes))
        returns = signature.return_annotation
        forward = Op(
            name=function.__name__.removesuffix("_"),
            doc=inspect.cleandoc(function.__doc__ or ""),
            family=function.__module__.rpartition(".")[2],
            dtypes=dtypes,
            inputs=tuple(inputs),
            attrs=tuple(attrs),
            outputs=tuple(Output(name, get_origin(returns) is list) for name in getattr(returns, "_fields", ["out"])),
            function=function,
            promotes=promotes,
            widens=widens,
            converts=converts,
            differentiable=grad,
            sample=example or {},
        )
        OPS[forward.name] = forward
        if grad:
            OPS[f"{forward.name}_grad"] = _gradient_of(forward)
        return function

    return register


def _input(name: str, annotation: Any, dtypes: tuple[DType, ...]) -> Input:
    optional = NoneType in get_args(annotation)
    if optional:
        annotation = get_args(annotation)[0]
    note = get_args(annotation)[1] if get_origin(annotation) is Annotated else None
    own = note if isinstance(note, tuple) else None
    return Input(name, optional, get_origin(annotation) is list, note == "number", own or dtypes, not own)


def _gradient_of(op: Op) -> GradientOp:
    inputs = tuple(replace(each, dtypes=FLOATS) if each.shares_dtype else each for each in op.inputs)
    out = op.outputs[0]
    seed = Input(f"{out.name}_grad", False, out.is_list, False, FLOATS, False)
    changes: dict[str, Any] = {
        "name": f"{op.name}_grad",
        "doc": f"The gradient of `{op.name}` for each float input, given `{seed.name}`, that of `{out.name}`.",
        "dtypes": FLOATS,
        "inputs": (*inputs, seed),
        "outputs": tuple(Output(f"{each.name}_grad", each.is_list) for each in inputs if "float32" in each.dtypes),
    }
    return GradientOp(**vars(op) | changes, forward=replace(op, inputs=inputs))


def _items(argument: Any) -> list[Any]:
    return argument if isinstance(argument, list) else [] if argument is None else [argument]


def _is_nested(argument: Any) -> bool:
    return isinstance(argument, list) and any(isinstance(item, list) for item in argument)


def _check_names(what: str, section: str, given: Collection[str], names: list[str]) -> None:
    for name in given:
        if name not in names:
            advice = nearest(name, names) or f"; it takes {', '.join(names) or 'none'}"
            raise Invalid(f"there is no {what} {brief(name)}{advice}", field=f"{section}.{name[:80]}")
