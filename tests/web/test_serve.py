"""`sagacity serve` as a process, and its gRPC service."""

import json
import socket
import subprocess
import sys
from importlib.resources import files

import grpc
import httpx
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from grpc_tools import protoc

from sagacity.web import Token
from sagacity.web.event_service import serving_events
from tests.observability.app import ON_SQLITE_ONLY
from tests.web.stories import MARKUP, TOKEN, command, serving

SERVICE = "sagacity.v1.EventService"


def connect(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def browse(headers):
    """Make an HTTP client with a long timeout, as the link is printed before the server starts."""
    return httpx.Client(headers=headers, trust_env=False, timeout=60)


def discover(channel, token):
    """Build a gRPC client from the server's reflection service alone."""
    metadata = [("authorization", f"Bearer {token}")]
    asked = reflection_pb2.ServerReflectionRequest(file_containing_symbol=SERVICE)
    stub = reflection_pb2_grpc.ServerReflectionStub(channel)
    (answer,) = stub.ServerReflectionInfo(iter([asked]), metadata=metadata, timeout=30)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(answer.file_descriptor_response.file_descriptor_proto[0])

    def call(name, metadata=metadata, **fields):
        method = pool.FindMethodByName(f"{SERVICE}.{name}")
        request, event = map(
            message_factory.GetMessageClass, (method.input_type, method.output_type)
        )
        stream = channel.unary_stream(
            f"/{SERVICE}/{name}", request.SerializeToString, event.FromString
        )
        return [as_json(each) for each in stream(request(**fields), metadata=metadata, timeout=30)]

    return call


def as_json(event):
    fields = {field.name: getattr(event, field.name) for field in event.DESCRIPTOR.fields}
    fields["data"] = json.loads(fields.pop("data_json"))
    return fields | ({} if event.HasField("sequence") else {"sequence": None})


def test_a_grpc_client_gets_the_same_events_as_the_json_api(store, stories):
    with serving(store, "--grpc-port", "0") as printed:
        console, token = printed().split("?token=")
        address = printed()
        assert console.startswith("http://127.0.0.1:")
        assert address.startswith("127.0.0.1:")
        headers = {"Authorization": f"Bearer {token}"}
        with connect(address) as channel, browse(headers) as http:
            call = discover(channel, token)
            for name, query in [
                ("ByCorrelation", {"correlation_id": "visit"}),
                ("ByCorrelation", {"correlation_id": "order"}),
                ("ByRoot", {"domain": "account", "root": MARKUP}),
                ("ByRoot", {"domain": "account", "root": "alice"}),
            ]:
                events = http.get(f"{console}api/events", params=query).json()["items"]
                assert call(name, **query) == events
                assert call(name, **query, after=events[0]["position"]) == events[1:]


@ON_SQLITE_ONLY
def test_grpc_needs_the_token_and_every_filter(reader):
    with serving_events(reader, Token(TOKEN)) as port, connect(f"127.0.0.1:{port}") as channel:
        call = discover(channel, TOKEN)
        for attempt, code in [
            (lambda: discover(channel, "wrong"), "UNAUTHENTICATED"),
            (lambda: call("ByCorrelation", metadata=[], correlation_id="x"), "UNAUTHENTICATED"),
            (lambda: call("ByCorrelation"), "INVALID_ARGUMENT"),
            (lambda: call("ByRoot", domain="account"), "INVALID_ARGUMENT"),
        ]:
            with pytest.raises(grpc.RpcError) as raised:
                attempt()
            assert raised.value.code().name == code
        second = serving_events(reader, Token(), f"127.0.0.1:{port}")
        with pytest.raises(OSError, match="in use"), second:
            pass


def test_the_shipped_descriptor_is_that_of_the_proto_file(tmp_path):
    folder, made = files("sagacity.web"), tmp_path / "events.binpb"
    assert protoc.main(["protoc", f"-I{folder}", f"-o{made}", "events.proto"]) == 0
    read = descriptor_pb2.FileDescriptorSet.FromString
    assert read(made.read_bytes()) == read((folder / "events.binpb").read_bytes())


@ON_SQLITE_ONLY
def test_a_chosen_token_is_not_printed_and_a_proxys_name_is_allowed(store, runtime):
    with serving(store, "--allow-host", "ops.test", SAGACITY_TOKEN=TOKEN) as printed:
        link = printed()
        assert TOKEN not in link
        headers = {"Authorization": f"Bearer {TOKEN}", "Host": "ops.test"}
        with browse(headers) as http:
            assert http.get(link.split("?")[0]).status_code == 200


@ON_SQLITE_ONLY
def test_a_port_in_use_is_one_line(store, runtime):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        done = subprocess.run(command(store, "--port", port), capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, port in line) == (1, "", True)


@ON_SQLITE_ONLY
def test_without_the_web_extra_the_command_says_what_to_install(store):
    _, _, main, *options = command(store)
    script = f"import sys; sys.modules['uvicorn'] = sys.modules['fastapi'] = None; {main}"
    done = subprocess.run([sys.executable, "-c", script, *options], capture_output=True, text=True)
    assert (done.returncode, "needs the web extra" in done.stderr) == (1, True)
