import pytest
from support.wheels import offer

from spotrl.submit.packaging import requirements
from spotrl_contract.errors import RefusedError
from spotrl_contract.storage import folders
from spotrl_trainer.errors import UserError
from spotrl_trainer.node import source

pytestmark = pytest.mark.slow


def install(tmp_path, text):
    (tmp_path / "requirements.txt").write_text(offer(tmp_path / "index", "unused", "1") + text)
    requirements.install([tmp_path], [], tmp_path / "site", for_image=True)
    return {path.name: path.read_text() for path in (tmp_path / "site").glob("*.py")}


def test_wheels_are_chosen_for_the_image_and_what_it_has_is_left_out(tmp_path):
    index = tmp_path / "index"
    offer(index, "app", "1", ["engine", "torch>=2", "ray[rllib]", "six", "gym<0.22"])
    offer(index, "six", requirements.image_packages()["six"])
    for tag in ("cp311-cp311-manylinux_2_28_x86_64", "cp311-cp311-macosx_11_0_arm64"):
        offer(index, "engine", "1", code=tag, tag=tag)
    offer(index, "engine", "2", tag="cp312-cp312-manylinux_2_28_x86_64")
    assert install(tmp_path, "app\ngym==0.19.0\ntensorflow\n") == {
        "app.py": "",
        "engine.py": "cp311-cp311-manylinux_2_28_x86_64",
    }


def test_markers_are_judged_by_the_image_and_not_by_the_laptop(tmp_path, monkeypatch):
    (laptop := tmp_path / "laptop").mkdir()
    (laptop / "sitecustomize.py").write_text(
        "import platform\nplatform.system = lambda: 'FreeBSD'\nplatform.machine = lambda: 'arm64'"
    )
    monkeypatch.setenv("PYTHONPATH", str(laptop))
    needs = ["linux; platform_system == 'Linux'", "bsd; platform_system == 'FreeBSD'"]
    for name in ("app", "linux", "bsd", "arm"):
        offer(tmp_path / "index", name, "1", needs * (name == "app"))
    text = "app; platform_machine == 'x86_64'\narm; platform_machine == 'arm64'\n"
    assert install(tmp_path, text).keys() == {"app.py", "linux.py"}


def test_the_same_requirements_give_the_same_files(tmp_path):
    (tmp_path / "requirements.txt").write_text(offer(tmp_path / "index", "app", "1") + "app")
    for name in "ab":
        requirements.install([tmp_path], [], tmp_path / name, for_image=True)
    assert folders.digests(tmp_path / "a") == folders.digests(tmp_path / "b") != {}


def test_a_package_named_by_its_place_is_built(tmp_path):
    offer(tmp_path / "own", "own", "1", code="built")
    (tmp_path / "own/pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    (tmp_path / "own/backend.py").write_text(
        "import shutil\ndef build_wheel(folder, *_):\n"
        "    return shutil.copy('own-1-py3-none-any.whl', folder).rpartition('/')[2]"
    )
    assert install(tmp_path, "./own # ours") == {"own.py": "built"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ray[rllib]==0.8.5", r"ray\[rllib\]==0.8.5 clashes with the image's ray 2.61.0"),
        ("old", "old 1 depends on ray<2, which clashes with the image's ray 2.61.0"),
        ("nowhere", "cannot find nowhere"),
    ],
)
def test_what_cannot_be_installed_is_refused_by_name(tmp_path, monkeypatch, text, cause):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    offer(tmp_path / "index", "old", "1", ["ray<2"])
    with pytest.raises(RefusedError, match=cause):
        install(tmp_path, text)


def test_a_node_names_the_requirement_that_a_hand_made_archive_lacks(tmp_path):
    text = "# pins\nnumpy>=1\ntensorflow\ngit+https://host/x\nwin; os_name=='nt'\nabsent[x]==1\n"
    (tmp_path / "requirements.txt").write_text(text)
    with pytest.raises(UserError, match="has no absent, and jobs have no internet"):
        source.install(None, [], tmp_path)


def test_listed_requirements_need_no_source_and_locally_no_download(tmp_path, monkeypatch):
    offer(tmp_path / "index", "app", "1", code="listed")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    requirements.install([], ["pettingzoo>=1"], tmp_path / "site", for_image=False)
    assert not (tmp_path / "site").exists()
    requirements.install([], ["app"], tmp_path / "site", for_image=False)
    assert (tmp_path / "site/app.py").read_text() == "listed"
    for listed, for_image in (("pettingzoo", True), ("pettingzoo>=999", False)):
        with pytest.raises(RefusedError, match=f"requirements: pip cannot find {listed}"):
            requirements.install([], [listed], tmp_path / "site", for_image)
