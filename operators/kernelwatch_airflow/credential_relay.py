"""Keeps a subprocess supplied with credentials that only its task can renew."""

import json
import secrets
import threading
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from botocore.credentials import Credentials

from kernelwatch.store.variables import RELAY_TOKEN_VARIABLE, RELAY_URL_VARIABLE

# So short that the subprocess asks before each request, and the task alone decides when to renew.
_LEASE = timedelta(seconds=30)


def start_relay(credentials: Credentials) -> dict[str, str]:
    """Serve boto3's container protocol on loopback until this process ends, so that no secret lies in a file."""
    token = secrets.token_urlsafe()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if not secrets.compare_digest(self.headers.get("Authorization", "").encode(), token.encode()):
                self._reply(HTTPStatus.FORBIDDEN, "wrong token")
                return
            try:
                found = credentials.get_frozen_credentials()
            except Exception as error:  # Only its name: some servers echo a key in their message.
                self._reply(HTTPStatus.BAD_GATEWAY, f"the task cannot renew its credentials: {type(error).__name__}")
                return
            keys = {"AccessKeyId": found.access_key, "SecretAccessKey": found.secret_key, "Token": found.token}
            self._reply(HTTPStatus.OK, json.dumps(keys | {"Expiration": (datetime.now(UTC) + _LEASE).isoformat()}))

        def _reply(self, status: HTTPStatus, text: str) -> None:
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(text.encode())

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return {RELAY_URL_VARIABLE: f"http://127.0.0.1:{server.server_port}", RELAY_TOKEN_VARIABLE: token}
