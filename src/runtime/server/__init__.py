"""An HTTP API and a web page for any Runnable. It needs the `server` extra."""

from importlib.util import find_spec

from runtime.errors import ConfigError

if _missing := [name for name in ("starlette", "uvicorn", "jinja2") if find_spec(name) is None]:
    raise ConfigError(
        f"The server needs the `server` extra, and {_missing[0]} is not installed. "
        "Run: pip install 'bricks-and-structures[server]'"
    )

from runtime.server.access import Caller
from runtime.server.app import App, create_app

__all__ = ["App", "Caller", "create_app"]
