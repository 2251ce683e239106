"""Liveness and readiness probes for load balancers, and metrics for Prometheus."""

import asyncio

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field

from talkover.errors import RequestError
from talkover.http.auth.middleware import CREDENTIAL
from talkover.http.endpoints import ANYONE, Router
from talkover.http.services import SERVICES, SUPERVISOR, get_services

route = Router()


class Health(BaseModel):
    """The result of a probe."""

    status: str
    calls: int | None = Field(description="Active calls in this process. Null except for the admin")


@route("GET /healthz", allow=ANYONE, operation_id="health")
async def get_health(request: web.Request) -> Health:
    """Return 200 as soon as the server listens."""
    call_count = request.app[SERVICES].call_manager.active_call_count
    return Health(status="ok", calls=call_count if request[CREDENTIAL].role == "admin" else None)


@route("GET /readyz", allow=ANYONE, operation_id="readiness")
async def get_readiness(request: web.Request) -> Health:
    """Return 200 after engine warm-up, unless draining, or the store or a task has failed."""
    get_services(request).call_manager.check_open()
    if not get_services(request).store.is_healthy:
        raise RequestError(
            503, "store_failed", "The database cannot be used. See the server's log."
        )
    if failed_tasks := request.app[SUPERVISOR].failed_tasks:
        names = ", ".join(sorted(failed_tasks))
        raise RequestError(503, "task_failed", f"Background tasks failed: {names}. See the log.")
    return Health(status="ready", calls=(await get_health(request)).calls)


@route("GET /metrics", response_media_types=["text/plain"], operation_id="metrics")
async def get_metrics(request: web.Request) -> web.StreamResponse:
    """Return the metrics in the Prometheus text format."""
    text = await asyncio.to_thread(request.app[SERVICES].metrics.render)
    return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
