"""`sagacity serve`: the console, the JSON API and the gRPC event service."""

import os
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from sagacity.cli import apps
from sagacity.cli.options import App, Failure, Store, checked, open_runtime
from sagacity.cli.printing import note, say
from sagacity.extras import needs_extra

_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}
"""For each wildcard address, the loopback address at which to reach a server bound to it."""


def serve(
    store: Store = None,
    app: App = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The HTTP port. 0 picks a free port.")
    ] = 8642,
    grpc_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Also serve event look-ups over gRPC.")
    ] = None,
    host: Annotated[str, typer.Option(callback=checked, help="The address to bind.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another host name to accept, such as a proxy's."),
    ] = None,
) -> None:
    """Serve the console and the JSON API.

    The access token is SAGACITY_TOKEN, or else is generated. With --app, an aggregate's page also
    shows its state. None of the application's work is done here.
    """
    with needs_extra("web", "sagacity serve"):
        import uvicorn

        from sagacity.web import LOOPBACK, Token, create_app

    chosen = os.environ.get("SAGACITY_TOKEN")
    try:
        token = Token(chosen)
    except ValueError as error:
        raise Failure(f"SAGACITY_TOKEN: {error}") from None
    components = apps.components_of(app, store) if app else ()
    # uvicorn raises SIGTERM again once it has stopped. Turn the signal into KeyboardInterrupt, so
    # that the store is still closed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as opened:
        runtime = opened.enter_context(open_runtime(store))
        listener = opened.enter_context(_listen(host, port))
        reached = _EVERYWHERE.get(host, host)
        if grpc_port is not None:
            from sagacity.web.event_service import serving_events

            service = serving_events(runtime, token, _address(host, grpc_port))
            try:
                grpc_port = opened.enter_context(service)
            except OSError as error:
                raise Failure(str(error)) from None
        hosts = [*LOOPBACK, reached, *(allow_host or ())]
        console = create_app(runtime, authorize=token, hosts=hosts, components=components)
        if host not in LOOPBACK:
            note(f"Warning: there is no TLS, so the token and your data cross {host} in the clear.")
        # Print only a generated token. A token that the user chose stays valid after this process.
        shown = "$SAGACITY_TOKEN" if chosen else token.secret
        say(f"Console: http://{_address(reached, listener.getsockname()[1])}/?token={shown}")
        if grpc_port is not None:
            say(f"gRPC: {_address(reached, grpc_port)}")
        sys.stdout.flush()
        # Keep no access log, because it would record the token in the console's link.
        config = uvicorn.Config(
            console, log_level="warning", access_log=False, timeout_graceful_shutdown=5
        )
        uvicorn.Server(config).run([listener])


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise Failure(
            f"cannot listen on {_address(host, port)}: {error.strerror}; change --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
