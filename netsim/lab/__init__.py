"""The lab: an interactive page on the real engine, and four lessons."""

import gc
import socket
import webbrowser
from pathlib import Path

from netsim.errors import InputError

_HOST = "127.0.0.1"


def serve(port: int | None, open_browser: bool) -> None:
    """Serve the page on this machine alone, until Ctrl-C."""
    try:
        import marimo
        import uvicorn
        from starlette.middleware.trustedhost import TrustedHostMiddleware
    except ImportError:
        raise InputError('the lab needs marimo; in the netsim folder, run: pip install ".[lab]"') from None
    from netsim.lab import sandbox

    try:
        listener = socket.create_server((_HOST, port or 0))
    except OSError as error:
        raise InputError(f"--port {port}: {error.strerror}; choose another, or leave it out") from None
    print("Training the models that the sliders re-time...", flush=True)
    sandbox.warm_up()
    page = (
        marimo.create_asgi_app(quiet=True)
        .with_app(path="", root=str(Path(__file__).with_name("app.py")))
        .build()
    )
    # A full collection would walk all of torch, and stall a redraw for as long as the redraw takes.
    gc.freeze()
    address = f"http://{_HOST}:{listener.getsockname()[1]}"
    print(f"The lab is at {address} (Ctrl-C stops it)", flush=True)
    if open_browser:
        webbrowser.open(address)
    guarded = TrustedHostMiddleware(page, allowed_hosts=[_HOST, "localhost"])
    uvicorn.Server(uvicorn.Config(guarded, log_level="warning", timeout_graceful_shutdown=1)).run([listener])
