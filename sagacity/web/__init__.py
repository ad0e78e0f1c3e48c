"""The console and the JSON API, as an ASGI app. They need the `web` extra."""

from sagacity.extras import needs_extra

with needs_extra("web", "the console"):
    from sagacity.web.access import LOOPBACK, Token
    from sagacity.web.app import create_app

__all__ = ["LOOPBACK", "Token", "create_app"]
