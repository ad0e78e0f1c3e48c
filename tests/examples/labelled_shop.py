"""The ticket shop, with a header that says which worker answered."""

import os

from examples.tickets.app import app


@app.middleware("http")
async def name_the_worker(request, call_next):
    response = await call_next(request)
    response.headers["worker"] = str(os.getpid())
    return response
