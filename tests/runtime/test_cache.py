import pytest

from tenon.backends import cache


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path / "cache"))


def test_builds_once_for_each_kind_and_key():
    assert cache.cached("kernel", "key", lambda: b"first") == b"first"
    assert cache.cached("kernel", b"key", lambda: b"second") == b"first"
    assert cache.lookup("kernel", "other") is None
    assert cache.lookup("other", "key") is None


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"])
def test_damaged_entry_is_rebuilt(damage):
    cache.store("kernel", "key", b"first")
    [entry] = [path for path in cache.folder().rglob("*") if path.is_file()]
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("kernel", "key", lambda: b"second") == b"second"
    assert cache.lookup("kernel", "key") == b"second"


def test_works_uncached_when_the_folder_cannot_be_made():
    cache.folder().write_text("a file in the way")
    assert cache.cached("kernel", "key", lambda: b"first") == b"first"
    assert cache.cached("kernel", "key", lambda: b"second") == b"second"
