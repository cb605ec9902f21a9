"""moto's S3 server on loopback, behind a front that counts what it sends and can refuse."""

import logging
import os
import threading

import boto3
from moto.server import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

BUCKET = "s3://bucket"
# A request whose URL holds one of these words gets S3's answer for it.
REFUSALS = {
    "locked": (403, "AccessDenied", "Access Denied"),
    "popular": (503, "SlowDown", "Please reduce your request rate."),
}


class Server:
    """Starts itself, and points the environment at itself. `sent` lists each download's path and size."""

    def __init__(self):
        self.sent, self.refusing, self._moto = [], True, create_backend_app("s3")
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ.update(
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.port}",
            AWS_ACCESS_KEY_ID="dummy",
            AWS_SECRET_ACCESS_KEY="dummy",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_MAX_ATTEMPTS="1",
        )
        self.client = boto3.client("s3")
        self.client.create_bucket(Bucket="bucket")

    def _answer(self, environ, start_response):
        request = Request(environ, shallow=True)
        for word, (status, code, message) in REFUSALS.items():
            if word in request.url and self.refusing:
                body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
                return Response(body, status)(environ, start_response)
        response = Response.from_app(self._moto, environ, buffered=True)
        if request.method == "GET" and not request.query_string:
            self.sent.append((request.path, response.content_length))
        return response(environ, start_response)
