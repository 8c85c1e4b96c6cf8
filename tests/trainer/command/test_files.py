"""How a command's folder is followed, listed, copied and joined with other hosts'."""

import tracemalloc
import zipfile

import psutil
import pytest

from spotrl_trainer.command.contents import Contents, Version, contents, open_for_writing
from spotrl_trainer.command.journal import InotifyJournal, PollingJournal
from spotrl_trainer.command.snapshot import Copy, Snapshot
from spotrl_trainer.command.store import Stash
from spotrl_trainer.node.output_throttle import Capped


def news(journal):
    return [
        (change.kind, change.name)
        for change in journal.read()
        if change.kind not in ("writing", "made")
    ]


@pytest.mark.parametrize("kind", [InotifyJournal, PollingJournal])
def test_a_journal_follows_new_folders_and_a_root_that_is_replaced(tmp_path, kind):
    (root := tmp_path / "saves").mkdir()
    journal = kind({"saves": root}, ["videos"])
    for folder in ("step", "videos"):
        (root / folder).mkdir()
        (root / folder / "a").write_text("1")
    assert news(journal) == [("written", "step/a")]
    (root / "step/b").write_text("1")
    assert news(journal) == [("written", "step/b")]
    (root / "step/a").unlink()
    assert news(journal) == [("removed", "step/a")]
    root.rename(tmp_path / "aside")
    root.mkdir()
    (root / "c").write_text("1")
    assert ("written", "c") in news(journal)


def test_a_file_that_is_open_when_its_new_folder_is_found_is_written_once(tmp_path):
    for root in (roots := {"saves": tmp_path / "saves", "signs": tmp_path / "signs"}).values():
        root.mkdir()
    journal = InotifyJournal(roots, [])
    (tmp_path / "saves/step").mkdir()
    with (tmp_path / "saves/step/a").open("w") as file:
        assert news(journal) == [("written", "step/a")]
        (tmp_path / "signs/report").touch()
        file.write("more")
    assert news(journal) == [("written", "report"), ("closed", "step/a")]


def test_a_rename_to_a_backup_is_no_write(tmp_path):
    (tmp_path / "a").touch()
    journal = InotifyJournal({"saves": tmp_path}, [])
    (tmp_path / "a").rename(tmp_path / "a.bak")
    assert news(journal) == [("removed", "a")]


def test_only_files_that_may_be_part_of_a_save_count_as_open(tmp_path):
    (tmp_path / "videos").mkdir()
    (tmp_path / "read").touch()
    modes = {"a": "w", "diary": "a", "read": "r", "train.log": "w", "videos/1.mp4": "w"}
    files = [(tmp_path / name).open(mode) for name, mode in modes.items()]
    assert open_for_writing(tmp_path, ["videos"], [psutil.Process()]) == {"a": False, "diary": True}
    for file in files:
        file.close()


def test_only_links_within_the_folder_are_kept(tmp_path):
    (folder := tmp_path / "saves/1").mkdir(parents=True)
    (tmp_path / "secret").touch()
    (folder / "weights").touch()
    for name, target in {"latest": folder, "out": "../secret", "up": "..", "loop": "."}.items():
        (folder.parent / name).symlink_to(target)
    found = contents(folder.parent)
    assert (list(found.files), found.links) == (["1/weights"], {"latest": "1"})
    assert sorted(found.left_out) == ["loop", "out", "up"]


def test_a_copy_takes_little_memory_and_notices_a_change_and_a_cut_zip_file(tmp_path):
    stash, path = Stash(None, "run", tmp_path), tmp_path / "big"
    with path.open("wb") as file:
        file.truncate(64 * 2**20)
    tracemalloc.start()
    assert stash.add(path, Version.of(path.stat()), lambda: None, grows=False)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4 * 2**20
    assert not stash.add(path, Version.of(path.stat()), lambda: path.write_text("x"), grows=False)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("weights", "0" * 100)
    for content in (path.read_bytes(), path.read_bytes()[:-30]):
        path.write_bytes(content)
        stash.add(path, Version.of(path.stat()), lambda: None, grows=False)
    assert list(stash.archives.values()) == [True, False]


def copy(files, untouched=(), deleted=()):
    hashes = {name: digit * 64 for name, digit in files.items()}
    found = Contents(files=dict.fromkeys(files, Version(1, 0, 0, 0)))
    return Copy(found, hashes, set(), {}, set(untouched), set(deleted))


def test_hosts_are_joined_as_on_a_shared_disk_and_keep_their_own_of_one_name():
    first = copy({"s0": "a", "s1": "0", "rng": "b"}, untouched=["s1"], deleted=["old", "step1"])
    second = {"s0": "0", "s1": "c", "rng": "d", "old": "0", "step1/s1": "e"}
    snapshot = Snapshot([first, copy(second, untouched=["s0", "old"])])
    joined, own = snapshot.listed(dict.fromkeys(snapshot.hashes, "000001-00000001"))
    assert {n: file.sha256[0] for n, file in joined.files.items()} == {
        "s0": "a",
        "rng": "b",
        "s1": "c",
    }
    assert {n: file.sha256[0] for n, file in own[1].files.items()} == {"rng": "d"}


def test_a_flood_of_output_is_capped_and_counted(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        show = Capped(file.fileno())
        for chunk in [b"first\n", *[b"x" * 2**16] * 1600, b"last", b""]:
            show(chunk)
    log = (tmp_path / "log").read_bytes()
    assert (log[:6], log[-4:], len(log) < 3 * 2**20) == (b"first\n", b"last", True)
    assert b"bytes of output left out" in log
