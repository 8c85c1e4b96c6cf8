"""`make image-test`: builds the Dockerfile with no Docker and no registry, then trains in it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT
from support.processes import command, finish
from support.waiting import wait_for

from spotrl.submit.packaging import images


def buildah(*arguments):
    return subprocess.check_output(["buildah", *map(str, arguments)], text=True).strip()


def make_base(root):
    packages = "--include=python3,python3-venv,ca-certificates"
    subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", root], check=True)
    # The build installs packages the way this machine's pip is set up to.
    settings = {
        name: os.environ.get(f"PIP_{name.upper().replace('-', '_')}")
        for name in ("cert", "find-links", "index-url")
    }
    settings = {name: value for name, value in settings.items() if value}
    (root / "etc/pip.conf").write_text(
        "[global]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items())
    )
    for path in (Path(value) for value in settings.values() if Path(value).exists()):
        copy = shutil.copytree if path.is_dir() else shutil.copy
        copy(path, root / path.relative_to("/"))
    container = buildah("from", "scratch")
    buildah("add", container, root, "/")
    buildah("config", "--env=PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
    buildah("commit", "--rm", container, "localhost/base")


def test_the_image_trains_resumes_and_exports(tmp_path, home, monkeypatch):
    storage = (
        f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/images"\nrunroot = "{tmp_path}/run"\n'
    )
    (tmp_path / "storage.conf").write_text(storage)
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(tmp_path / "storage.conf"))
    monkeypatch.setenv("BUILDAH_ISOLATION", "chroot")
    make_base(tmp_path / "base")
    options = ["--pull-never", "--build-arg=BASE=localhost/base"]
    options += ["--build-arg=CPU_TORCH_INDEX="] * ("PIP_FIND_LINKS" in os.environ)
    images.write_context(context := tmp_path / "context")
    build = images.Build("localhost/trainer", "cpu", "latest", has_packages=False)
    for step in build.commands("buildah", options):
        if step[1] != "push":
            images.run(step, context)
    entry_point = json.loads(buildah("inspect", "localhost/trainer"))["Docker"]["config"][
        "Entrypoint"
    ]
    monkeypatch.setenv("ENTRYPOINT", " ".join(entry_point))
    monkeypatch.setenv("CONTAINER", buildah("from", "--pull-never", "localhost/trainer"))

    (home / "locks").mkdir(parents=True)
    script = ROOT / "tests/image/cloud_with_containers.py"
    with subprocess.Popen([sys.executable, script, home], stdin=subprocess.PIPE):
        wait_for((home / "locks/address.json").exists)
        spec, out = ROOT / "examples/cartpole.yaml", tmp_path / "out"
        assert finish(command("run", spec, "--interrupt=primary@1", "--out", out))[0] == 0
    assert json.loads((out / "status.json").read_text())["model"]["episode_return"] >= 450
    assert (out / "model/1/saved_model.pb").exists()
    shutil.rmtree(tmp_path / "images")
