"""What the service raises, beside the errors of the engine."""

from anyshape_kernels.errors import AnyshapeError, Busy, Invalid, TooLarge


class Malformed(AnyshapeError):
    """The body is not the JSON or safetensors that the route reads."""

    code = "malformed_body"


class Unauthorized(AnyshapeError):
    code = "unauthorized"


class Forbidden(AnyshapeError):
    code = "forbidden"


class NotFound(AnyshapeError):
    code = "not_found"


class UnknownTensor(NotFound):
    code = "unknown_tensor"


class LostTensor(UnknownTensor):
    code = "lost_tensor"


class UnknownGraph(NotFound):
    code = "unknown_graph"


class MethodNotAllowed(AnyshapeError):
    code = "method_not_allowed"

    def __init__(self, method: str, allowed: str):
        super().__init__(f"this route takes {allowed}, not {method}")
        self.allowed = allowed


class Stalled(AnyshapeError):
    code = "stalled"


class UnsupportedDType(Invalid):
    code = "unsupported_dtype"


class TooSlow(TooLarge):
    code = "run_time_exceeded"


class NotReady(Busy):
    code = "not_ready"


class WorkerLost(AnyshapeError):
    """Not a kind of Busy, for which the server would wait and try again by itself."""

    code = "worker_lost"


class StoreFull(AnyshapeError):
    code = "store_full"
