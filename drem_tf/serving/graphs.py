"""A SavedModel's graph, opened as the server opens it, but only if it does nothing except compute.

A graph is a program: TensorFlow has ops that read and write files, reach other hosts and call Python.
"""

import glob
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from drem_tf import internals
from drem_tf.data.batching import Arrays
from drem_tf.errors import InputError
from drem_tf.io import files
from drem_tf.serving import versions

# The signature that names the op which fills the lookup tables. The SavedModel format fixes it.
_INITIALISER = "__saved_model_init_op"
# Of the ops that have a state or could name a file, those that keep to the model's own memory.
_HARMLESS = re.compile(
    "VarHandleOp|VarIsInitializedOp|(Read|Assign)VariableOp|ResourceGather|DisableCopyOnRead|RestoreV2"
    r"|HashTableV2|LookupTable(Find|Import)V2|StatefulPartitionedCall|While|If|Assert|Random(Uniform|StandardNormal)"
    "|(TensorSlice|Map|IgnoreErrors|Reduce)Dataset"
)

Call = Callable[[Arrays], dict[str, np.ndarray]]


class Graph:
    """The SavedModel in `folder`, in a session of its own.

    Attributes:
        session: Holds the graph.
        signatures: The definition of each signature, by name.
        nodes: Every node of the graph and of the functions that it calls.
    """

    def __init__(self, folder: str) -> None:
        self.session = tf.compat.v1.Session(graph=tf.Graph())
        try:
            [model] = read(folder).meta_graphs
            drop_saver(model)
            self.signatures: Mapping[str, Any] = model.signature_def
            self.nodes = nodes(model.graph_def)
            self._refuse_unsafe_ops(folder)
            with self.session.graph.as_default():
                tf.import_graph_def(model.graph_def, name="")
            if (saver := model.saver_def).restore_op_name:  # Release 0.1.1 kept the weights in a checkpoint.
                with files.local(os.path.join(folder, "variables")) as local, _literal(local) as path:
                    self.session.run(saver.restore_op_name, {saver.filename_tensor_name: f"{path}/variables"})
            self.session.run(self.signatures[_INITIALISER].outputs[_INITIALISER].name)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, DecodeError, tf.errors.OpError) as error:
            raise InputError(f"The model in {folder} is damaged: {str(error).splitlines()[0]}") from error
        self._calls: dict[str, Call] = {}

    def run(self, signature: str, inputs: Arrays) -> dict[str, np.ndarray]:
        """Feeds and fetches the tensors that a signature names, through the call that the server makes."""
        if signature not in self._calls:
            self._calls[signature] = self._prepared(self.signatures[signature])
        return self._calls[signature](inputs)

    def vocabularies(self) -> list[list[str]]:
        """The keys of each lookup table, in the order of their rows. Every table has "" for its first."""
        with self.session.graph.as_default() as graph:
            tables = [op.outputs[0] for op in graph.get_operations() if op.type == "HashTableV2"]
            exports = [
                tf.raw_ops.LookupTableExportV2(table_handle=t, Tkeys=tf.string, Tvalues=tf.int32)
                for t in tables
            ]
        entries = sorted(self.session.run([tuple(both) for both in exports]), key=lambda both: both[1].min())
        return [[key.decode() for key in keys[np.argsort(rows)][1:]] for keys, rows in entries]

    def _prepared(self, definition: Any) -> Call:
        feeds, fetches = dict(definition.inputs), dict(definition.outputs)
        types = {name: tf.as_dtype(tensor.dtype).as_numpy_dtype for name, tensor in feeds.items()}
        names = ([tensor.name for tensor in side.values()] for side in (feeds, fetches))
        call = internals.prepared_call(self.session, *names)
        return lambda inputs: dict(
            zip(fetches, call(*[np.asarray(inputs[name], t) for name, t in types.items()]), strict=True)
        )

    def _refuse_unsafe_ops(self, folder: str) -> None:
        for op in sorted({node.op for node in self.nodes}):
            stateful = self.session.graph.op_def_for_type(op).is_stateful
            if (stateful or re.search("File|Dataset|PyFunc|Debug", op)) and not _HARMLESS.fullmatch(op):
                raise InputError(
                    f"The model in {folder} holds the op {op}, which can act outside the model. "
                    "drem_tf exports no such op, and will not run one."
                )


def read(folder: str) -> saved_model_pb2.SavedModel:
    """The content of a SavedModel's saved_model.pb."""
    return saved_model_pb2.SavedModel.FromString(files.read(os.path.join(folder, versions.GRAPH)))


def nodes(graph: tf.compat.v1.GraphDef) -> list[tf.compat.v1.NodeDef]:
    """Every node of a graph and of the functions in its library."""
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def drop_saver(model: Any) -> None:
    """Removes from a MetaGraphDef the node that writes its checkpoint, and the function that this calls."""
    graph, saving = model.graph_def, model.saver_def.save_tensor_name.partition(":")[0]
    savers = [node for node in graph.node if node.name == saving]
    called = {value.func.name for node in savers for value in node.attr.values() if value.HasField("func")}
    for function in [function for function in graph.library.function if function.signature.name in called]:
        graph.library.function.remove(function)
    for node in savers:
        graph.node.remove(node)


@contextmanager
def _literal(folder: str) -> Iterator[str]:
    """Another path to `folder` if its own has *, ? or [, which TensorFlow would take for wildcards."""
    if glob.escape(folder) == folder:
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.symlink(os.path.abspath(folder), link := os.path.join(scratch, "variables"))
        yield link
