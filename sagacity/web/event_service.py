"""The gRPC service for looking up events, as `events.proto` defines it.

The message classes are built from a descriptor at run time, because generated code would tie users
to one release of protobuf.
"""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

from sagacity.errors import SagacityError
from sagacity.extras import needs_extra
from sagacity.inspection import Inspector, plain
from sagacity.limits import checked_id
from sagacity.runtime import Runtime
from sagacity.web.access import Token

with needs_extra("grpc", "the gRPC event service"):
    import grpc
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    from grpc_reflection.v1alpha import reflection, reflection_pb2

_SERVICE = "sagacity.v1.EventService"
_FILTERS = {"ByCorrelation": ["correlation_id"], "ByRoot": ["domain", "root"]}


class _Guard(grpc.ServerInterceptor):  # type: ignore[misc]
    """Refuses every call that lacks the token, including calls to server reflection."""

    def __init__(self, token: Token) -> None:
        self._token = token

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        if self._token.is_in(dict(details.invocation_metadata).get("authorization", "")):
            return continuation(details)
        return grpc.stream_stream_rpc_method_handler(
            lambda _, context: context.abort(
                grpc.StatusCode.UNAUTHENTICATED, "send the metadata `authorization: Bearer TOKEN`"
            )
        )


def _handler(inspector: Inspector, method: Any) -> Any:
    asked = message_factory.GetMessageClass(method.input_type)
    event = message_factory.GetMessageClass(method.output_type)

    def look_up(request: Any, context: Any) -> Iterator[Any]:
        try:
            filters = {n: checked_id(getattr(request, n), n) for n in _FILTERS[method.name]}
            for view in inspector.tail(**filters).past(max(request.after, 0)):
                fields = plain(view)
                yield event(data_json=json.dumps(fields.pop("data"), ensure_ascii=False), **fields)
        except ValueError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except SagacityError as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

    return grpc.unary_stream_rpc_method_handler(look_up, asked.FromString, event.SerializeToString)


@contextmanager
def serving_events(runtime: Runtime, token: Token, address: str = "127.0.0.1:0") -> Iterator[int]:
    """Serve the event service, without TLS, for the length of the block. Yield its port."""
    described = files("sagacity.web").joinpath("events.binpb").read_bytes()
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(described).file[0])
    pool.AddSerializedFile(reflection_pb2.DESCRIPTOR.serialized_pb)
    inspector = Inspector(runtime)
    handlers = {m.name: _handler(inspector, m) for m in pool.FindServiceByName(_SERVICE).methods}
    with ThreadPoolExecutor(16, "sagacity-grpc") as threads:
        server = grpc.server(
            threads,
            [grpc.method_handlers_generic_handler(_SERVICE, handlers)],
            [_Guard(token)],
            # By default a second server would share the port, and answer from another store.
            [("grpc.so_reuseport", 0)],
        )
        reflection.enable_server_reflection([_SERVICE, reflection.SERVICE_NAME], server, pool)
        try:
            port = server.add_insecure_port(address)
        except RuntimeError as error:
            raise OSError(f"cannot serve gRPC on {address}; is the port in use?") from error
        server.start()
        try:
            yield port
        finally:
            server.stop(1).wait()
