"""A SavedModel's graph, opened as the server opens it, but only if it does nothing except compute.

A graph is a program: TensorFlow has ops that read and write files, reach other hosts and call Python.
"""

import glob
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from drem_tf.errors import InputError
from drem_tf.serving import versions

_INITIALISER = "__saved_model_init_op"
_SAVER = "__inference__traced_save"
# Of the ops that have a state or could name a file, those that keep to the model's own memory.
_HARMLESS = re.compile(
    "VarHandleOp|VarIsInitializedOp|(Read|Assign)VariableOp|ResourceGather|DisableCopyOnRead|RestoreV2"
    r"|HashTableV2|LookupTable(Find|Import)V2|StatefulPartitionedCall|While|If|Assert|Random(Uniform|StandardNormal)"
    "|(TensorSlice|Map|IgnoreErrors|Reduce)Dataset"
)


def read(folder: str) -> saved_model_pb2.SavedModel:
    with tf.io.gfile.GFile(os.path.join(folder, versions.GRAPH), "rb") as file:
        return saved_model_pb2.SavedModel.FromString(file.read())


def nodes(graph: tf.compat.v1.GraphDef) -> list[tf.compat.v1.NodeDef]:
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def load(folder: str) -> tuple[tf.compat.v1.Session, Mapping[str, Any]]:
    """A session with the model's weights and vocabularies, and its signatures by name."""
    try:
        [model] = read(folder).meta_graphs
        _drop_saver(model.graph_def)
        session = tf.compat.v1.Session(graph=tf.Graph())
        for op in sorted({node.op for node in nodes(model.graph_def)}):
            doubtful = session.graph.op_def_for_type(op).is_stateful or re.search(
                "File|Dataset|PyFunc|Debug", op
            )
            if doubtful and not _HARMLESS.fullmatch(op):
                raise InputError(
                    f"The model in {folder} holds the op {op}, which can act outside the model. "
                    "drem_tf exports no such op, and will not run one."
                )
        with session.graph.as_default(), _literal(folder) as path:
            tf.import_graph_def(model.graph_def, name="")
            saver = model.saver_def
            session.run(saver.restore_op_name, {saver.filename_tensor_name: f"{path}/variables/variables"})
            session.run(model.signature_def[_INITIALISER].outputs[_INITIALISER].name)
    except InputError:
        raise
    except (OSError, ValueError, DecodeError, tf.errors.OpError) as error:
        raise InputError(f"The model in {folder} is damaged: {str(error).splitlines()[0]}") from error
    return session, model.signature_def


def _drop_saver(graph: tf.compat.v1.GraphDef) -> None:
    """Every SavedModel has a function that writes its weights to a file. Scoring has no use for it."""
    for node in list(graph.node):
        if "f" in node.attr and node.attr["f"].func.name.startswith(_SAVER):
            graph.node.remove(node)
    for function in list(graph.library.function):
        if function.signature.name.startswith(_SAVER):
            graph.library.function.remove(function)


@contextmanager
def _literal(folder: str) -> Iterator[str]:
    """Another path to `folder` if its own has *, ? or [, which TensorFlow would take for wildcards."""
    if glob.escape(folder) == folder:
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.symlink(os.path.abspath(folder), link := os.path.join(scratch, "model"))
        yield link
