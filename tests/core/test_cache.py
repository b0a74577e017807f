import os
import resource
import sqlite3
import subprocess
import sys
import time
import zlib
from contextlib import closing

import pytest

from inkshield.core import Cache
from inkshield.core.errors import CacheError

DAY = 24 * 3600


class Doubler:
    def __init__(self):
        self.seen = []

    def __call__(self, values):
        self.seen += values
        return [None if value == "fails" else value * 2 for value in values]


def write(text):
    return lambda folder: (folder / "weights").write_text(text)


def python(code, **options):
    return subprocess.Popen(
        [sys.executable, "-c", f"from inkshield.core.cache import Cache\n{code}"], **options
    )


def test_each_input_is_computed_once_a_scope_and_failures_again():
    double = Doubler()
    assert Cache().map("a", ["x", "fails", "x", "y"], double, chunk=2) == ["xx", None, "xx", "yy"]
    assert Cache().map("a", ["y", "fails", "z"], double) == ["yy", None, "zz"]
    Cache().map("b", ["x"], double)
    assert double.seen == ["x", "fails", "y", "fails", "z", "x"]


@pytest.mark.parametrize("damage", [b'"zz"', b'"x', b"\xff\x00"])
def test_a_damaged_entry_is_made_again(damage):
    cache = Cache()
    cache.map("a", ["x"], Doubler())
    with sqlite3.connect(cache.folder / "cache.sqlite") as database:
        database.execute("UPDATE checked SET value = ?", [damage])
    database.close()
    assert Cache().map("a", ["x"], Doubler()) == ["xx"]


def test_a_damaged_database_names_the_remedy_and_it_works(inkshield_command):
    folder = Cache().folder
    (folder / "cache.sqlite").write_bytes(b"not a database" * 100)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(CacheError, match="inkshield cache --clear"):
        Cache().get(["a"])
    assert inkshield_command("cache", "--clear")[0] == 0
    assert Cache().get(["a"]) == {}
    assert (folder / "notes.txt").exists()


def test_the_command_shows_and_clears_artefacts(inkshield_command):
    folder = Cache().artefact("adapter", 1, write("x" * 5000))
    assert f"5.0 kB  {folder.name}" in inkshield_command("cache")[1]
    inkshield_command("cache", "--clear")
    assert not folder.exists()


def test_a_damaged_artefact_is_made_again():
    folder = Cache().artefact("adapter", 1, write("good"))
    assert Cache().artefact("adapter", 1, pytest.fail) == folder
    (folder / "weights").write_text("g00d")
    assert (Cache().artefact("adapter", 1, write("good")) / "weights").read_text() == "good"


def test_a_killed_build_is_never_read_and_may_resume():
    killed = "import os\ndef build(f):\n (f / 'checkpoint').touch(); os.kill(os.getpid(), 9)\n"
    assert python(killed + "Cache().artefact('adapter', 1, build)").wait() == -9
    found = []
    Cache().artefact("adapter", 1, lambda folder: found.extend(file.name for file in folder.iterdir()))
    assert found == ["checkpoint"]


def test_a_file_that_a_build_misses_is_named_and_not_blamed_on_the_disk():
    with pytest.raises(FileNotFoundError, match=r"absent\.bin"):
        Cache().artefact("adapter", 1, lambda folder: (folder / "absent.bin").read_bytes())


@pytest.mark.parametrize("kind", ["probe-v1.2", "probe/v1"])
def test_an_interrupted_build_leaves_nothing_in_another_recipes_artefact(kind):
    def interrupted(folder):
        (folder / "checkpoint").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Cache().artefact(kind, 1, interrupted)
    assert not (Cache().artefact(kind, 2, write("other")) / "checkpoint").exists()


def test_processes_share_a_cache_and_build_once(tmp_path):
    code = (
        f"import time\ndef build(f):\n open({str(tmp_path / 'builds')!r}, 'a').write('x'); time.sleep(0.5)\n"
        "cache = Cache(); cache.artefact('adapter', 1, build)\n"
        "assert cache.map('a', range(300), lambda xs: [x * 2 for x in xs], 1) == list(range(0, 600, 2))"
    )
    assert [process.wait() for process in [python(code) for _ in range(3)]] == [0, 0, 0]
    assert (tmp_path / "builds").read_text() == "x"


def test_a_full_disk_is_explained_and_keeps_finished_work():
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    code = "Cache().map('a', range(100), lambda xs: ['x' * 9000 for x in xs], 1)"
    _, error = python(code, preexec_fn=small_disk, stderr=subprocess.PIPE, text=True).communicate()
    assert "CacheError" in error
    assert "free some space" in error
    double = Doubler()
    Cache().map("a", range(100), double)
    assert 0 < len(double.seen) < 100


def test_a_read_only_cache_is_read_and_left_alone(monkeypatch, later):
    cache = Cache()
    cache.map("a", ["x"], Doubler())
    folder, old = cache.folder, cache.artefact("adapter", 1, write("old"))
    del cache
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    later(100 * DAY)
    access = os.access  # permissions do not bind root
    monkeypatch.setattr(
        os,
        "access",
        lambda path, mode: access(path, mode) and not (mode == os.W_OK and folder in path.parents),
    )
    with pytest.warns(UserWarning, match="read-only"):
        cache = Cache()
    double = Doubler()
    assert [cache.map("a", ["x", "y"], double) for _ in range(2)] == [["xx", "yy"]] * 2
    assert double.seen == ["y"]
    cache.drop("")
    assert cache.artefact("adapter", 1, pytest.fail) == old
    assert (cache.artefact("adapter", 2, write("new")) / "weights").read_text() == "new"
    assert {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()} == before


def test_what_goes_unused_for_sixty_days_is_deleted_but_for_artefacts(later):
    Cache().put({"read": 1, "unread": 2})
    adapter = Cache().artefact("adapter", 1, write("trained"))
    later(59 * DAY)
    assert Cache().get(["read"]) == {"read": 1}
    later(3 * DAY)
    assert Cache().get(["read", "unread"]) == {"read": 1}
    later(62 * DAY)
    assert Cache().get(["read"]) == {}
    assert Cache().artefact("adapter", 1, pytest.fail) == adapter


def test_reading_fresh_entries_waits_for_no_writer(monkeypatch):
    monkeypatch.setattr("inkshield.core.entries._WAIT_FOR_OTHER_WRITERS_SECONDS", 20)
    Cache().put({"a": 1})
    with closing(sqlite3.connect(Cache().folder / "cache.sqlite")) as writer:
        writer.execute("BEGIN IMMEDIATE")
        began = time.monotonic()
        assert Cache().get(["a"]) == {"a": 1}
        assert time.monotonic() - began < 10


def test_a_cache_of_the_first_release_is_read_and_ages(later):
    with closing(sqlite3.connect(Cache().folder / "cache.sqlite")) as database, database:
        database.execute("CREATE TABLE checked (key TEXT PRIMARY KEY, checksum INTEGER, value BLOB)")
        database.executemany(
            "INSERT INTO checked VALUES (?, ?, ?)", [(k, zlib.crc32(b"1"), b"1") for k in "ab"]
        )
    assert Cache().get(["a"]) == {"a": 1}
    later(62 * DAY)
    assert Cache().get(["a", "b"]) == {}


def test_only_keys_with_the_prefix_are_dropped():
    cache = Cache()
    cache.put(values := dict.fromkeys(["m", "m/", "m/1", "m/f", "m0", "n/1"], 1))
    cache.drop("m/")
    assert sorted(cache.get(values)) == ["m", "m0", "n/1"]
