"""Serves the agent on this machine only, since it has no login."""

import argparse
from pathlib import Path

import uvicorn

from .app import create_app

parser = argparse.ArgumentParser(prog="python -m examples.agent", description=__doc__)
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--store", default="agent.db", help="a path or a postgresql:// URL")
parser.add_argument("--site", type=Path, default="agent-site", help="the folder to publish in")
options = parser.parse_args()

app = create_app(options.store, options.site)
# With no timeout, Ctrl-C would wait until every open page's job had ended.
uvicorn.run(app, host="127.0.0.1", port=options.port, timeout_graceful_shutdown=1)
