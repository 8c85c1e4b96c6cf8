"""Installs the packages that a spec needs into a folder, here, since jobs have no internet."""

import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata, resources
from pathlib import Path

from spotrl_contract.errors import RefusedError

# The image is Debian 12 with Python 3.11. pip does not infer the older platforms from the newest.
_PLATFORMS = [
    *(f"manylinux_2_{n}" for n in range(17, 37)),
    "manylinux2014",
    "manylinux2010",
    "manylinux1",
]
_IMAGE = ["--python-version=3.11", *(f"--platform={name}_x86_64" for name in _PLATFORMS)]
# Whatever those flags say, pip judges environment markers by the machine that it runs on.
_MARKERS = {
    "implementation_name": "cpython",
    "implementation_version": "3.11.13",
    "os_name": "posix",
    "platform_machine": "x86_64",
    "platform_python_implementation": "CPython",
    "platform_release": "6.1",
    "platform_system": "Linux",
    "platform_version": "",
    "python_full_version": "3.11.13",
    "python_version": "3.11",
    "sys_platform": "linux",
}
_PIP_AS_IN_THE_IMAGE = (
    "import runpy; from pip._vendor.packaging import markers; "
    f"markers.default_environment = lambda: {_MARKERS}; "
    "runpy.run_module('pip', run_name='__main__')"
)
# pip is shown empty wheels for these, so that it never downloads them.
_HEAVY = ("ray", "torch", "tensorflow", "tensorflow-cpu")
_PLACE = re.compile(
    r"^(?:-e\s+|[\w.-]+\s*@\s*)?((?:[\w+]+://|[./])\S*)(?<!\.whl)(?=\s|$)", re.MULTILINE
)
_NO_WHEEL = re.compile(r"No matching distribution found for (\S+)")


def image_packages() -> dict[str, str]:
    lines = resources.files(__package__).joinpath("packages.txt").read_text().splitlines()
    pins = {_name(line): line.partition("==")[2] for line in lines if "==" in line}
    return pins | {"tensorflow": pins["tensorflow-cpu"]}


def install(sources: list[Path], listed: list[str], folder: Path, for_image: bool) -> None:
    """What the spec has `listed`, and each source's `requirements.txt`, but not what the image has.

    Without `for_image` they are for this machine, whose own packages the local cloud can use.
    """
    files = [file for source in sources if (file := source / "requirements.txt").is_file()]
    with tempfile.TemporaryDirectory() as scratch:
        if listed and (for_image or not _are_here(listed)):
            files.append(Path(scratch, "requirements.txt"))
            files[-1].write_text("\n".join(listed), "utf-8")
        try:
            if files:
                _install(files, folder, for_image)
        except RefusedError as refusal:
            origin = "requirements" if listed else "requirements.txt"
            raise RefusedError(f"{origin}: {refusal}") from None


def _are_here(listed: list[str]) -> bool:
    by_name = not any("/" in line for line in listed)
    trial = ["install", "--dry-run", "--no-index", "--isolated", *listed]
    return by_name and all(map(_is_installed, listed)) and not _pip(trial, Path.cwd())


def _is_installed(requirement: str) -> bool:
    return any(metadata.distributions(name=_name(requirement)))


def _install(files: list[Path], folder: Path, for_image: bool) -> None:
    image, target = image_packages(), ["--only-binary=:all:", *(_IMAGE if for_image else [])]
    with tempfile.TemporaryDirectory() as scratch:
        offered, chosen, pins = (Path(scratch) / name for name in ("offered", "chosen", "pins"))
        offered.mkdir()
        for name in _HEAVY:
            image[name] = _empty_wheel(offered, name, image[name])
        # One gym runs both of its APIs, so whichever version is asked for counts as present.
        del image["gym"]
        for version in _gym_versions(files):
            _empty_wheel(offered, "gym", version)
        pins.write_text("".join(f"{name}=={version}\n" for name, version in image.items()))
        download = ["download", *target, f"--find-links={offered}", f"--constraint={pins}"]
        download += [f"--dest={chosen}", *(f"--requirement={file}" for file in files)]
        built: set[str] = set()
        while complaint := _pip(download, files[0].parent, for_image):
            lacking = _NO_WHEEL.search(complaint)
            if lacking is None or lacking[1] in built or _name(lacking[1]) in image:
                raise RefusedError(_cause(complaint, image))
            built.add(lacking[1])
            _build(lacking[1], offered, offered)
        for file in files:  # pip has fetched what these need, but makes no wheel of them.
            for place in _PLACE.findall(_text(file)):
                _build(place, chosen, file.parent)
        present = {*image, "gym"}
        wheels = [w for w in chosen.glob("*.whl") if _name(w.name.split("-")[0]) not in present]
        unpack = ["install", *target, "--no-deps", "--no-compile", f"--target={folder}"]
        if wheels and (complaint := _pip([*unpack, *map(str, wheels)], chosen)):
            raise RefusedError(_cause(complaint, image))
    for origin in folder.glob("*.dist-info/direct_url.json"):
        origin.unlink()  # It names the temporary folder, so a resume would see a change of code.
        listing = origin.with_name("RECORD")
        listing.write_bytes(re.sub(rb".*/direct_url\.json,.*\n", b"", listing.read_bytes()))


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def _text(file: Path) -> str:
    """Near enough whatever the encoding: PowerShell writes UTF-16."""
    return file.read_bytes().replace(b"\0", b"").decode("ascii", "ignore")


def _gym_versions(files: list[Path]) -> set[str]:
    text = "\n".join(map(_text, files))
    asked = re.findall(
        r"^\s*gym(?:\[.*])?\s*[=~]=\s*([\d.]*\d)", text, re.MULTILINE | re.IGNORECASE
    )
    return {"0.17.3", "0.21.0", "0.26.2", *asked}


def _empty_wheel(folder: Path, name: str, version: str) -> str:
    """Its local version makes pip prefer it to the real one, and still meets every pin."""
    version += "+image"
    stem = f"{name.replace('-', '_')}-{version}"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", about)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    return version


def _build(requirement: str, folder: Path, beside: Path) -> None:
    """A package that is published only as source will do, if it is pure Python."""
    with tempfile.TemporaryDirectory() as scratch:
        complaint = _pip(["wheel", "--no-deps", f"--wheel-dir={scratch}", requirement], beside)
        if _NO_WHEEL.search(complaint):
            raise RefusedError(f"pip cannot find {requirement}")
        pure = list(Path(scratch).glob("*-none-any.whl"))
        if not pure:
            raise RefusedError(
                f"{requirement} has no wheel for the image; ask for a newer "
                "version, or move it into an image of your own (`spotrl image push --dockerfile`)"
            )
        folder.mkdir(exist_ok=True)
        shutil.copy(pure[0], folder)


def _cause(complaint: str, image: dict[str, str]) -> str:
    needs = re.findall(
        r"^ +(The user requested|.* depends on) ([^(\s].*)$", complaint, re.MULTILINE
    )
    needs += [("", need) for need in _NO_WHEEL.findall(complaint)]
    for who, need in needs:
        if version := image.get(_name(need)):
            asked = f"{who} {need}, which" if "depends" in who else need
            have = f"{_name(need)} {version.removesuffix('+image')}"
            return f"{asked} clashes with the image's {have}; loosen or remove that requirement"
    errors = re.findall(r"^ERROR: (.*)", complaint, re.MULTILINE)
    return errors[0] if errors else complaint.strip().rpartition("\n")[2]


def _pip(arguments: list[str], folder: Path, for_image: bool = False) -> str:
    """What pip said, if it failed."""
    pip = ["-Pc", _PIP_AS_IN_THE_IMAGE] if for_image else ["-Pm", "pip"]
    command = [sys.executable, *pip, "--disable-pip-version-check", "--no-input", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr if done.returncode else ""
