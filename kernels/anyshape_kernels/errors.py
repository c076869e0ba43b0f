"""What the engine raises. Each has a stable `code`; the service picks the HTTP status."""


class AnyshapeError(Exception):
    code = "error"

    def __init__(self, detail: str, *, op: str | None = None, node: str | None = None, field: str | None = None):
        super().__init__(detail)
        self.detail, self.op, self.node, self.field = detail, op, node, field

    def __str__(self) -> str:
        return self.detail


class Invalid(AnyshapeError):
    """Something is wrong with an op, a graph, a dtype or an attribute."""

    code = "invalid_argument"


class InvalidShape(Invalid):
    code = "invalid_shape"


class InvalidData(Invalid):
    """A value that only running can find wrong: a bad index, an integer zero divisor."""

    code = "invalid_data"


class DeviceUnavailable(Invalid):
    code = "device_unavailable"


class TooLarge(AnyshapeError):
    """Past a stated limit, or more than the memory budget could ever hold."""

    code = "too_large"


class Busy(AnyshapeError):
    """The memory budget could hold this, but not beside what it holds now."""

    code = "busy"


class Cancelled(AnyshapeError):
    code = "cancelled"
