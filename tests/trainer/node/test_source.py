import io
import tarfile
import zipfile

import pytest

from spotrl.submit.packaging import sources
from spotrl.submit.packaging.files import Selection
from spotrl_trainer.errors import UserError
from spotrl_trainer.node import source


def pack(folder, archive):
    sources.pack(folder, archive, Selection(folder).files)


def test_a_folder_arrives_without_its_secrets_and_packs_the_same_every_time(tmp_path):
    for name in ("env.py", "pkg/data.txt", ".env", ".git/config", "venv/pyvenv.cfg"):
        (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / name).write_text(name)
    pack(tmp_path / "src", tmp_path / "archive")
    first = (tmp_path / "archive").read_bytes()
    (tmp_path / "src/env.py").touch()
    pack(tmp_path / "src", tmp_path / "archive")
    assert (tmp_path / "archive").read_bytes() == first
    source.unpack(tmp_path / "archive", tmp_path / "code")
    assert sorted(p.read_text() for p in (tmp_path / "code").rglob("*.*")) == [
        "env.py",
        "pkg/data.txt",
    ]


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [("../out", tarfile.REGTYPE, "outside"), ("link", tarfile.SYMTYPE, "is a link")],
)
def test_an_archive_cannot_reach_outside_its_folder(tmp_path, name, kind, cause):
    with tarfile.open(tmp_path / "archive", "w:gz") as tar:
        member = tarfile.TarInfo(name)
        member.type = kind
        tar.addfile(member, io.BytesIO())
    with pytest.raises(UserError, match=cause):
        source.unpack(tmp_path / "archive", tmp_path / "code")
    assert not (tmp_path / "out").exists()


def test_an_oversized_or_broken_archive_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_BYTES", 10)
    with zipfile.ZipFile(tmp_path / "archive", "w") as archive:
        archive.writestr("big", bytes(11))
    with pytest.raises(UserError, match="more than"):
        source.unpack(tmp_path / "archive", tmp_path / "code")
    (tmp_path / "archive").write_text("not an archive")
    with pytest.raises(UserError, match="not a whole"):
        source.unpack(tmp_path / "archive", tmp_path / "code")
