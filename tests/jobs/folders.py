"""What a job has left in its folder."""

import gzip
import io
import zipfile

from drem_tf.io import files


def in_use(out):
    """The content of each file that a server, or a reader of the folder, takes for the served model's."""
    found = files.find(out, keep=lambda below: below.startswith(("serving", "ranker", "report", "metrics")))
    return {file.path: files.read(file.path) for file in found}


def contents(out):
    """The bytes of every file, with archives unpacked."""
    return {file.path: _unpacked(files.read(file.path)) for file in files.find(out)}


def _unpacked(content):
    if content.startswith(b"\x1f\x8b"):
        return gzip.decompress(content)
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return b"".join(_unpacked(archive.read(name)) for name in archive.namelist())
    return content
