"""URL schemes over the local disk, which stand in for object stores. Importing this registers them."""

from apache_beam.io.filesystem import FileMetadata, FileSystem
from apache_beam.io.localfilesystem import LocalFileSystem


def _local(value):
    if isinstance(value, list):
        return [_local(each) for each in value]
    return value.split("://", 1)[-1] if isinstance(value, str) else value


def _on_disk(name):
    def method(self, *args, **options):
        return getattr(LocalFileSystem(None), name)(*map(_local, args), **options)

    return method


class _Store:
    create, open, copy, rename, delete = map(_on_disk, ["create", "open", "copy", "rename", "delete"])
    exists, size, last_updated, checksum = map(_on_disk, ["exists", "size", "last_updated", "checksum"])
    mkdirs = _on_disk("mkdirs")

    def join(self, base, *names):
        return "/".join([base.rstrip("/"), *names])

    def split(self, path):
        return tuple(path.rsplit("/", 1))

    def has_dirs(self):
        return True

    def metadata(self, path):
        return FileMetadata(path, self.size(path), self.last_updated(path))

    def _url_dirname(self, path):
        return self.split(path)[0]

    def _list(self, prefix):
        for file in LocalFileSystem(None)._list(_local(prefix)):
            yield FileMetadata(f"{self.scheme()}://{file.path}", file.size_in_bytes)


class Vault(_Store, FileSystem):
    """No library but Beam knows vault://, so nothing can reach it another way."""

    @classmethod
    def scheme(cls):
        return "vault"


class Files(_Store, FileSystem):
    """TensorFlow knows file:// too, as it does gs://, and Python's `open` knows neither."""

    @classmethod
    def scheme(cls):
        return "file"
