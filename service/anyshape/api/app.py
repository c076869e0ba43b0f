"""The ASGI application."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from starlette import routing
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from anyshape.api import openapi
from anyshape.api.exchange import Exchange
from anyshape.api.gate import EXCHANGE, Gate
from anyshape.api.guard import DOCS_FILES, Guard
from anyshape.api.routes import ROUTES, Route
from anyshape.errors import MethodNotAllowed, NotFound
from anyshape.monitoring import RequestLog
from anyshape.service import Service
from anyshape_kernels.wording import brief, nearest

log = logging.getLogger("anyshape")


def create_app(service: Service, guard: Guard, request_log: RequestLog | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        warming = asyncio.create_task(_warm_up(service))
        yield
        warming.cancel()

    async def document(request: Request) -> Response:
        text = await service.workers.trace(request.scope[EXCHANGE], openapi.document)
        return Response(text, media_type="application/json")

    by_path: dict[str, dict[str, Route]] = {}
    for route in ROUTES:
        by_path.setdefault(route.path, {})[route.method] = route
    endpoints = {path: _Endpoint(service, methods) for path, methods in by_path.items()}
    app = FastAPI(
        routes=[
            *(routing.Route(path, endpoint) for path, endpoint in endpoints.items()),
            routing.Route("/openapi.json", document),
            routing.Route("/docs", _docs),
            routing.Mount(DOCS_FILES, StaticFiles(packages=[("fastapi_offline", "static")])),
            routing.Route("/", RedirectResponse("docs")),
        ],
        openapi_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: _refuse},
    )
    direct: dict[str, ASGIApp] = {path: endpoint for path, endpoint in endpoints.items() if "{" not in path}
    app.add_middleware(Gate, direct=direct, service=service, guard=guard, request_log=request_log)
    return app


async def _warm_up(service: Service) -> None:
    try:
        await service.warm_up()
    except Exception:
        log.exception("the first kernel failed, so the server will not become ready")


class _Endpoint:
    """The routes of one path."""

    def __init__(self, service: Service, methods: dict[str, Route]):
        self._service = service
        self._methods = methods | {"HEAD": methods["GET"]} if "GET" in methods else methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (route := self._methods.get(scope["method"])):
            raise MethodNotAllowed(scope["method"], ", ".join(self._methods))
        exchange: Exchange = scope[EXCHANGE]
        exchange.route = route.pattern
        await route.handler(self._service, exchange, **scope.get("path_params", {}))


async def _docs(request: Request) -> Response:
    # Relative addresses, so that the page also works behind a proxy that adds a prefix.
    files = DOCS_FILES.lstrip("/")
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="anyshape",
        swagger_js_url=f"{files}/swagger-ui-bundle.js",
        swagger_css_url=f"{files}/swagger-ui.css",
        swagger_favicon_url=f"{files}/favicon.png",
        swagger_ui_parameters={"filter": True, "tryItOutEnabled": True, "defaultModelsExpandDepth": 0},
    )


async def _refuse(request: Request, error: HTTPException) -> Response:
    """Hands the router's own refusals to the gate."""
    if error.status_code == 405:
        raise MethodNotAllowed(request.method, "GET, HEAD")
    path = request.scope["path"]
    hint = nearest(path, (route.pattern for route in ROUTES)) or "; /docs lists the routes"
    raise NotFound(f"there is no route {brief(path)}{hint}")
