"""`python -m tfx_pipeline.step`: one step of a compiled spec, as Vertex AI or Kubeflow Pipelines starts it.

TFX's own entry point does the work. It was written for Vertex AI, so what Kubeflow passes is adapted first.
"""

import argparse
import json
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

from tfx.orchestration.kubeflow.v2.container import kubeflow_v2_run_executor

from drem_tf.io import files

# TensorFlow can read neither store. Kubeflow's launcher copies a step's artifacts to and from these folders.
LAUNCHER_FOLDERS = {"minio": "/minio", "s3": "/s3"}


def local_path(uri: str) -> str:
    """The path under which a step reads or writes the artifact at `uri`."""
    scheme, _, rest = uri.partition("://")
    return os.path.join(LAUNCHER_FOLDERS[scheme], rest) if scheme in LAUNCHER_FOLDERS else uri


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in "executor_class_path", "json_serialized_invocation_args", "json_serialized_inputs_spec_args":
        parser.add_argument(f"--{name}", required=True)
    args, beam_args = parser.parse_known_args(argv)
    call, declared = (
        json.loads(args.json_serialized_invocation_args),
        json.loads(args.json_serialized_inputs_spec_args),
    )

    inputs, outputs = (call.get(side, {}).get("artifacts", {}) for side in ("inputs", "outputs"))
    # The launcher adds and writes this output itself. Its type is none that TFX can load.
    outputs.pop("executor-logs", None)
    uris = {name: _only(listed)["uri"] for name, listed in outputs.items()}
    for name, listed in inputs.items():  # Kubeflow does not say of what type an input is.
        _only(listed)["type"] = declared["artifacts"][name]["artifactType"]
    for listed in *inputs.values(), *outputs.values():
        _only(listed)["uri"] = local_path(_only(listed)["uri"])
    for listed in outputs.values():
        files.make_folder(_only(listed)["uri"])

    args.json_serialized_invocation_args = json.dumps(call)
    kubeflow_v2_run_executor.main((args, beam_args))

    # The launcher takes an output's address from this file.
    written = json.loads(files.read(path := call["outputs"]["outputFile"]))
    for name, uri in uris.items():
        _only(written["artifacts"][name])["uri"] = uri
    files.write(path, json.dumps(written))


def _only(listed: dict[str, Any]) -> dict[str, Any]:
    [artifact] = listed["artifacts"]
    return artifact


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    main(sys.argv[1:])
