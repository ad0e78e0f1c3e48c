"""The shop's HTTP side. Any worker can answer any request."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from secrets import compare_digest
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import JSONResponse

from sagacity import (
    CommandIdConflict,
    OutcomeUnknown,
    Overloaded,
    Rejected,
    Runtime,
    StoreUnavailable,
    UnstorableValue,
    WaitTimeout,
)

from .checkout import COMPONENTS, Pay, Payment
from .outside import Gateway, Mailer
from .shows import Booking, FreeSeats, Hold, Show

TIMEOUT = 20
SECRET = os.environ["WEBHOOK_SECRET"]


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Runtime]]:
    # This runs in each worker, after the fork.
    outbox = Path(os.environ["OUTBOX"])
    services = [Mailer(outbox / "mail"), Gateway(outbox / "refunds")]
    async with Runtime(COMPONENTS, store=os.environ["SAGACITY_STORE"], services=services) as shop:
        yield {"shop": shop}


async def this_workers_runtime(request: Request) -> Runtime:
    shop: Runtime = request.state.shop
    return shop


Shop = Annotated[Runtime, Depends(this_workers_runtime)]
app = FastAPI(title="Tickets", lifespan=lifespan)


@app.post("/holds")
async def hold(
    shop: Shop, booking: Booking, seconds: Annotated[float, Body(gt=0, le=600)] = 600
) -> dict[str, int]:
    receipt = await shop.ref(Show, booking.show).ask(
        Hold(booking, seconds),
        command_id=booking.order,
        correlation_id=booking.order,
        timeout=TIMEOUT,
        block=False,
    )
    return {"position": receipt.position}


@app.get("/shows/{show}/free-seats")
async def free_seats(
    shop: Shop, show: str, after: Annotated[int, Query(ge=0, lt=2**53)] = 0
) -> list[int]:
    """`after` is the position of the caller's last hold, which another worker may have taken."""
    await shop.wait_for(FreeSeats, after, timeout=TIMEOUT, block=False)
    return sorted(shop.projector(FreeSeats).of(show))


@app.post("/webhooks/payment", status_code=204)
async def paid(shop: Shop, notice: Pay, x_secret: Annotated[str, Header()]) -> None:
    if not compare_digest(x_secret.encode(), SECRET.encode()):
        raise HTTPException(403, "wrong secret")
    await shop.ref(Payment, notice.payment).ask(
        notice,
        command_id=notice.payment,  # So a notice that comes twice counts once.
        correlation_id=notice.order,
        timeout=TIMEOUT,
        block=False,
    )


@app.exception_handler(Rejected)
@app.exception_handler(CommandIdConflict)
@app.exception_handler(UnstorableValue)
async def refused(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 409)


@app.exception_handler(OutcomeUnknown)
@app.exception_handler(Overloaded)
@app.exception_handler(StoreUnavailable)
@app.exception_handler(WaitTimeout)
async def busy(request: Request, error: Exception) -> JSONResponse:
    # Every command has an id, so it is safe to send again even if it did take effect.
    return JSONResponse({"detail": "try again"}, 503)
