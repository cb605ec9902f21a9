"""Runs a SavedModel through TensorFlow's C API, as the model server does, with no TensorFlow import.

Reads pickled jobs from standard input: (folder, {tensor name: array}, [(tensor name, dtype)]).
"""

import ctypes as c
import functools
import importlib.util
import pickle
import sys
from pathlib import Path

import numpy as np

WHEEL = Path(importlib.util.find_spec("tensorflow").origin).parent
c.CDLL(WHEEL / "libtensorflow_framework.so.2", c.RTLD_GLOBAL)
LIBRARY = c.CDLL(WHEEL / "libtensorflow_cc.so.2", c.RTLD_GLOBAL)
TYPES, STRING_BYTES = {"f": 1, "i": 3, "O": 7}, 24
P, SIZE = c.c_void_p, c.c_size_t


class Output(c.Structure):
    _fields_ = (("operation", P), ("index", c.c_int))


def call(name, *arguments, returns=P):
    function = getattr(LIBRARY, name)
    function.restype = returns
    result = function(*arguments)
    return P(result) if returns is P else result


def checked(name, *arguments):
    status = call("TF_NewStatus")
    result = call(name, *arguments, status)
    if call("TF_GetCode", status, returns=c.c_int):
        raise RuntimeError(call("TF_Message", status, returns=c.c_char_p))
    return result


def tensor(array):
    text = array.dtype == object
    size = array.size * STRING_BYTES if text else array.nbytes
    made = call(
        "TF_AllocateTensor",
        TYPES[array.dtype.kind],
        (c.c_int64 * array.ndim)(*array.shape),
        array.ndim,
        SIZE(size),
    )
    data = call("TF_TensorData", made)
    if not text:
        c.memmove(data, array.tobytes(), size)
    for index, value in enumerate(array.flat if text else ()):
        value = value if isinstance(value, bytes) else value.encode()
        slot = P(data.value + index * STRING_BYTES)
        call("TF_StringInit", slot)
        call("TF_StringCopy", slot, value, SIZE(len(value)))
    return made


@functools.cache
def load(folder):
    graph, tags = call("TF_NewGraph"), (c.c_char_p * 1)(b"serve")
    options = call("TF_NewSessionOptions")
    session = checked("TF_LoadSessionFromSavedModel", options, None, folder.encode(), tags, 1, graph, None)
    return graph, session


def run(folder, feeds, fetches):
    graph, session = load(folder)

    def ends(names):
        parts = [name.encode().split(b":") for name in names]
        found = [Output(call("TF_GraphOperationByName", graph, op), int(index)) for op, index in parts]
        return (Output * len(found))(*found)

    values, results = (P * len(feeds))(*map(tensor, feeds.values())), (P * len(fetches))()
    wanted = ends(name for name, _ in fetches)
    checked(
        "TF_SessionRun",
        session,
        None,
        ends(feeds),
        values,
        len(feeds),
        wanted,
        results,
        len(fetches),
        None,
        0,
        None,
    )
    for result, (_, dtype) in zip(map(P, results), fetches, strict=True):
        shape = [
            call("TF_Dim", result, d, returns=c.c_int64)
            for d in range(call("TF_NumDims", result, returns=c.c_int))
        ]
        data = c.string_at(call("TF_TensorData", result), call("TF_TensorByteSize", result, returns=SIZE))
        yield np.frombuffer(data, dtype).reshape(shape)


if __name__ == "__main__":
    pickle.dump([list(run(*job)) for job in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
    assert not {"tensorflow", "drem_tf"} & sys.modules.keys()
