import errno
import io
import os
import stat
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drem_tf.errors import InputError
from drem_tf.io import failures, files, spill


@pytest.fixture(params=["disk", "store"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else f"memory://{uuid.uuid4().hex}"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def below(root, found):
    return [file.path.removeprefix(f"{root}/") for file in found]


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_a_disk_and_a_store_list_alike(root):
    names = ["_tmp/c.csv", "a.csv", "day=1/b.csv", "day=2/x/b.txt", "odd[1]/d.csv"]
    for name in names:
        files.write(f"{root}/{name}", name)
    assert below(root, files.find(root)) == below(root, files.find(root + "/")) == names
    assert below(root, files.find(root, lambda path: path != "_tmp/")) == names[1:]
    assert below(root, files.find(f"{root}/day=*")) == names[2:4]
    assert below(root, files.find(f"{root}/*.csv")) == ["a.csv"]
    assert below(root, files.find(f"{root}/**/b.*")) == names[2:4]
    assert below(root, files.find(f"{root}/odd[1]")) == names[4:]
    assert [(f.path, f.size) for f in files.find(f"{root}/a.csv", lambda _: False)] == [(f"{root}/a.csv", 5)]
    assert files.find(f"{root}/day") == files.find(f"{root}/none/*") == files.children(f"{root}/none") == []
    assert files.children(root) == ["_tmp", "a.csv", "day=1", "day=2", "odd[1]"]
    files.remove(f"{root}/odd[1]")
    files.remove(f"{root}/day")
    assert below(root, files.find(root)) == names[:4] and not files.exists(f"{root}/odd[1]")


def test_a_file_that_links_repeat_is_listed_once_by_its_own_path(tmp_path):
    files.write(tmp_path / "logs/day=1/a.csv", "a")
    files.write(tmp_path / "elsewhere/b.csv", "b")
    files.write(tmp_path / "logs/.blobs/c", "c")
    links = {"current": "day=1", "day=1/up": "..", "b": "../elsewhere", "c.csv": ".blobs/c"}
    for name, target in links.items():
        (tmp_path / "logs" / name).symlink_to(target)
    for pattern in ("logs", "logs/*"):
        found = files.find(tmp_path / pattern, lambda path: not path.startswith("."))
        assert below(tmp_path / "logs", found) == ["b/b.csv", "c.csv", "day=1/a.csv"]


def test_a_broken_link_is_not_passed_over(tmp_path):
    (tmp_path / "a.csv").symlink_to("gone")
    with pytest.raises(failures.Missing, match=r"a\.csv"):
        files.find(tmp_path)


def test_reads_seek_and_name_a_missing_file(root):
    table = pa.table({"x": [1, 2]})
    with files.replacing(path := f"{root}/t.parquet") as file:
        pq.write_table(table, file)
    with files.open(path) as file:
        assert pq.read_table(file) == table
    with io.BufferedReader(files.open(path)) as file:
        assert file.read(4) == b"PAR1"
    for read in (files.open, files.read, lambda path: files.local(path).__enter__()):
        with pytest.raises(failures.Missing, match="none"):
            read(f"{root}/none")


def test_an_object_that_has_grown_since_it_was_listed_is_not_read_in_part():
    files.write(path := f"memory://{uuid.uuid4().hex}/a.csv", "x\n1\n2\n")
    with pytest.raises(failures.StorageError, match="changed"):
        files.open(path, size=4).read()


def test_an_interrupted_write_leaves_the_old_file_alone(root):
    files.write(path := f"{root}/a", "old")
    before = files.fingerprint(files.find(root))
    with pytest.raises(KeyboardInterrupt), files.replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    with pytest.raises(failures.Full, match="no space"), files.replacing(path):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (files.children(root), files.read(path)) == (["a"], b"old")
    assert files.fingerprint(files.find(root)) == before
    files.write(path, "newer")
    assert files.fingerprint(files.find(root)) != before


def test_only_one_creates_a_file_and_a_move_replaces_it(root):
    files.create(f"{root}/new/a", b"first")
    with pytest.raises(failures.AlreadyExists):
        files.create(f"{root}/new/a", b"second")
    assert files.read(f"{root}/new/a") == b"first"
    files.write(f"{root}/b", "third")
    files.move(f"{root}/b", f"{root}/new/a")
    assert (below(root, files.find(root)), files.read(f"{root}/new/a")) == (["new/a"], b"third")


def test_a_new_folder_never_takes_the_place_of_another(root):
    with files.new_folder(f"{root}/1", last="graph") as folder:
        files.write(f"{folder}/graph", "first")
        files.write(f"{folder}/variables/x", "")
        assert not files.exists(f"{root}/1")
    with pytest.raises(failures.AlreadyExists), files.new_folder(f"{root}/1") as folder:
        files.write(f"{folder}/graph", "second")
    with files.local(f"{root}/1") as folder:
        assert below(folder, files.find(folder)) == ["graph", "variables/x"]
        assert files.read(f"{folder}/graph") == b"first"


@pytest.mark.parametrize(
    "old, source, folder, expected",
    [
        (None, 0o644, 0o755, 0o644),
        (0o600, 0o644, 0o755, 0o600),
        (0o664, 0o644, 0o755, 0o664),
        (None, 0o600, 0o755, 0o600),
        (0o644, 0o640, 0o755, 0o640),
        (None, 0o644, 0o700, 0o600),
    ],
)
def test_what_was_private_stays_private(tmp_path, old, source, folder, expected):
    files.write(data := tmp_path / "logs/a.csv", "x")
    data.chmod(source)
    data.parent.chmod(folder)
    out = tmp_path / "out.csv"
    if old:
        out.touch()
        out.chmod(old)
    files.write(out, "y", sources=[data.parent])
    assert mode(out) == expected


def test_a_link_and_a_pipe_stay_what_they_are(tmp_path):
    (link := tmp_path / "link").symlink_to("real")
    files.write(link, "x")
    assert link.is_symlink() and (tmp_path / "real").read_text() == "x"
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as end:
        files.write(pipe, "y")
        assert end.read() == b"y"


def test_paths_that_cannot_work_are_refused_by_cause(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        files.write(tmp_path, "")
    with pytest.raises(InputError, match="no file system is known for nowhere://"):
        files.exists("nowhere://bucket/a")


def test_a_spill_gives_back_what_it_took():
    store = spill.Spill()
    store.add("a", pa.table({"x": [1]}))
    number = store.store(np.eye(2))
    assert len(store.get("a")) == 1  # Reading does not move the place of the next write.
    store.add("a", pa.table({"x": [2]}))
    assert store.get("a").to_pydict() == {"x": [1, 2]}
    np.testing.assert_array_equal(store.load(number), np.eye(2))


def test_a_spill_on_a_full_disk_says_so(monkeypatch):
    monkeypatch.setattr(spill.tempfile, "TemporaryFile", lambda prefix: open("/dev/full", "wb"))  # noqa: SIM115
    for write in (
        lambda: spill.Spill().add(0, pa.table({"x": np.ones(10_000)})),
        lambda: spill.Spill().store(np.ones(10_000)),
        lambda: spill.MappedArray().put(np.array([9]), np.ones(1)),
    ):
        with pytest.raises(failures.Full, match="TMPDIR"):
            write()
