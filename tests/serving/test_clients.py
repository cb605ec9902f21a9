"""The manual's clients, against stand-ins for TF Serving's two ports that refuse what it refuses."""

import json
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import drem_tf

PAGE = (Path(__file__).parents[2] / "docs/serving.md").read_text()
REST, GRPC = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
ROWS = pd.DataFrame(
    {
        "request_id": [1, 1, 2],
        "pctr": [0.31, 0.08, 0.12],
        "pvtr": [0.52, np.nan, 0.4],
        "category": ["39", "7", None],
        "duration": [12.5, 80, np.nan],
    }
)


def predict(served, signature, tensors):
    wanted = served.signatures[signature].inputs
    assert {name: t.dtype for name, t in tensors.items()} == {name: t.dtype for name, t in wanted.items()}
    return served.run(signature, {name: tf.make_ndarray(tensor) for name, tensor in tensors.items()})


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def rest(documented):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/models/ranker:predict"
            body = json.loads(
                self.rfile.read(int(self.headers["Content-Length"])), parse_constant=pytest.fail
            )
            signature, instances = body.get("signature_name", "serving_default"), body["instances"]
            wanted = documented.signatures[signature].inputs
            assert all(instance.keys() == set(wanted) for instance in instances)
            # Like the server, this refuses null, a value of another type, and lists of unequal length.
            tensors = {n: tf.make_tensor_proto([i[n] for i in instances], t.dtype) for n, t in wanted.items()}
            outputs = predict(documented, signature, tensors)
            rows = [{name: v[r].tolist() for name, v in outputs.items()} for r in range(len(instances))]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": rows}, allow_nan=False).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def at(address, example):
    moved, count = re.subn(r"localhost:850[01]", address, example)
    assert count == 1
    return moved.replace("timeout=5", "timeout=60")


def test_the_rest_client(documented, rest):
    exec(at(rest, REST), names := {})
    expected = drem_tf.load(documented.folder).score(ROWS)["score"]
    np.testing.assert_allclose(np.concatenate(names["scores"]), expected, atol=1e-4)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on the PATH")
def test_the_curl_command(documented, rest):
    [command] = re.findall(r"^curl .*", PAGE, re.MULTILINE)
    words = at(rest, command).replace("DIR/serving/1", documented.folder).split()
    [answer] = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)["predictions"]
    assert answer["valid"]
    assert len(set(answer["scores"])) == 3


def test_the_grpc_client(documented):
    class Service(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            assert request.model_spec.name == "ranker"
            outputs = predict(documented, request.model_spec.signature_name, request.inputs)
            return predict_pb2.PredictResponse(
                outputs={n: tf.make_tensor_proto(v) for n, v in outputs.items()}
            )

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        exec(at(f"127.0.0.1:{port}", GRPC), names := {})
    finally:
        server.stop(None)
    expected = drem_tf.load(documented.folder).score(ROWS, weights={"pctr": 1, "pvtr": 3})["score"]
    np.testing.assert_allclose(names["scores"], expected[:2], atol=1e-4)
