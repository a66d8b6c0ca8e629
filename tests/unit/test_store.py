import os
import threading
from dataclasses import replace

import pytest

from clfq import BadInput, Reporter
from clfq.data.manifest import Manifest, Sample
from clfq.files import replacing
from clfq.store import packs
from clfq.store.blobs import LostBlob, Store
from clfq.store.catalog import Catalog
from clfq.store.folder import BlobFolder
from clfq.store.sources import Folder


@pytest.fixture
def store(redis, tmp_path):
    return Store(Catalog(redis), BlobFolder(tmp_path / "blobs"), None, owner="a")


def stored_bytes(tmp_path):
    return sum(path.stat().st_size for path in (tmp_path / "blobs").iterdir())


def write_files(folder, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        (folder / f"{number}.jpg").write_bytes(f"{number:05}".encode() * 400)
    return folder


def pack(store, folder, in_place=False):
    source = Folder(folder, folder.parent / "hashes")
    files = source.files(Reporter())
    samples = [Sample(file.path) for file in files]
    return packs.pack_parts(store, [packs.Part(source, files, samples)], in_place, Reporter())


def contents(store, manifest, allowed=()):
    files = [packs.Pack.load(store, digest).files(store, allowed) for digest, _ in manifest.packs]
    return {sample.path: files[sample.pack][sample.row] for sample in manifest.samples}


def test_a_damaged_blob_is_never_returned_and_the_next_put_mends_it(store, tmp_path):
    digest = store.put(b"pixels")
    (tmp_path / "blobs" / digest).write_bytes(b"pixelz")
    with pytest.raises(LostBlob):
        store.read(digest)
    assert store.read(store.put(b"pixels")) == b"pixels"


def test_a_blob_is_deleted_only_when_nobody_pins_it(store):
    digest = store.put(b"shared")
    replace(store, owner="b").keep([digest])
    store.catalog.release("a")
    assert not store.delete(digest)
    assert store.catalog.garbage() == {}
    assert store.catalog.garbage(without=["b"]) == {digest: 6}
    store.catalog.release("b")
    assert store.delete(digest)
    assert store.keep([digest]) == {digest}


def test_a_put_outlasts_a_deletion_in_progress(store):
    digest = store.put(b"contested")
    store.catalog.release("a")
    assert store.catalog.condemn(digest)
    putting = threading.Thread(target=store.put, args=[b"contested"])
    putting.start()
    putting.join(0.2)
    store.folder.delete(digest)
    store.catalog.deleted(digest)
    putting.join()
    assert store.read(digest) == b"contested"


def test_a_cache_drops_what_was_used_least_recently(store, tmp_path):
    cache = BlobFolder(tmp_path / "blobs", limit=25)
    digests = [replace(store, folder=cache).put(bytes([n]) * 10) for n in range(3)]
    for age, digest in enumerate(digests):
        os.utime(tmp_path / "blobs" / digest, (age, age))
    cache.open(digests[0]).close()
    cache.trim()
    assert {path.name for path in (tmp_path / "blobs").iterdir()} == {digests[0], digests[2]}


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "kept") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]


def test_one_percent_more_files_cost_one_percent(store, tmp_path):
    folder = write_files(tmp_path / "data", range(2000))
    before, size = pack(store, folder), stored_bytes(tmp_path)
    assert pack(store, folder) == before
    assert stored_bytes(tmp_path) == size

    after = pack(store, write_files(folder, range(2000, 2020)))
    assert [files for _, files in set(after.packs) - set(before.packs)] == [20]
    assert stored_bytes(tmp_path) < 1.011 * size
    assert contents(store, after) == {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_few_files_do_not_drag_in_the_packs_that_they_were_in(store, tmp_path):
    whole = pack(store, write_files(tmp_path / "data", range(600)))
    firsts = [int(s.path[:-4]) for s in whole.samples if s.row == 0]
    assert [files for _, files in pack(store, write_files(tmp_path / "few", firsts)).packs] == [2]


def test_an_edit_that_keeps_the_size_and_time_is_noticed(store, tmp_path):
    file = write_files(tmp_path / "data", [1]) / "1.jpg"
    os.utime(file, (0, 0))
    pack(store, file.parent)
    file.write_bytes(b"x" * file.stat().st_size)
    os.utime(file, (0, 0))
    assert contents(store, pack(store, file.parent)) == {"1.jpg": file.read_bytes()}


def test_a_damaged_file_in_a_pack_is_never_returned_and_packing_again_mends_it(store, tmp_path):
    folder = write_files(tmp_path / "data", range(3))
    manifest = pack(store, folder)
    blob = tmp_path / "blobs" / packs.Pack.load(store, manifest.packs[0][0]).data
    blob.write_bytes(blob.read_bytes()[:-1] + b"x")
    with pytest.raises(LostBlob):
        contents(store, manifest)
    assert contents(store, pack(store, folder)) == {
        p.name: p.read_bytes() for p in folder.iterdir()
    }


def test_a_file_that_changes_between_its_check_and_its_copy_is_refused(tmp_path):
    path = write_files(tmp_path / "data", [1]) / "1.jpg"
    os.utime(path, (0, 0))
    source = Folder(path.parent)
    (file,) = source.identify(source.files(Reporter()), Reporter())
    path.write_bytes(b"other")
    with pytest.raises(OSError, match="has changed"):
        source.read(file.location, file.content)


def test_in_place_reads_only_allowed_and_unchanged_files(store, tmp_path):
    folder = write_files(tmp_path / "data", range(3))
    manifest = pack(store, folder, in_place=True)
    assert stored_bytes(tmp_path) < 2000
    assert contents(store, manifest, [folder])["2.jpg"] == (folder / "2.jpg").read_bytes()
    with pytest.raises(BadInput, match="--allow"):
        contents(store, manifest, [tmp_path / "dat"])

    (folder / "2.jpg").write_bytes(b"other")
    with pytest.raises(BadInput, match="has changed"):
        contents(store, manifest, [folder])
    (folder / "2.jpg").unlink()
    (folder / "2.jpg").symlink_to(write_files(tmp_path / "private", [2]) / "2.jpg")
    with pytest.raises(BadInput, match="--allow"):
        contents(store, manifest, [folder])


def test_a_dataset_from_a_later_release_is_refused():
    with pytest.raises(BadInput, match="format version 2"):
        Manifest.load(b'{"format": 2}')
