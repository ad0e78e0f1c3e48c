"""Opens and closes the runtime with an ASGI server's worker."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from sagacity.integrations.django.runtimes import get_runtime

Application = Callable[..., Awaitable[None]]


def with_lifespan(application: Application) -> Application:
    """Wrap Django's ASGI application, which does not itself take part in the server's lifespan.

    Uvicorn ends its process by a signal, which runs no exit hook. Only the lifespan lets the steps
    that are running finish first.
    """

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan":
            await application(scope, receive, send)
            return
        await receive()
        try:
            runtime = await asyncio.to_thread(get_runtime)
        except Exception:
            await send({"type": "lifespan.startup.failed", "message": traceback.format_exc()})
            return
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await asyncio.to_thread(runtime.close)
        await send({"type": "lifespan.shutdown.complete"})

    return serve
