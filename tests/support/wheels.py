"""A folder of packages for pip, so that no test needs an index."""

import zipfile


def offer(folder, name, version, needs=(), code="", tag="py3-none-any"):
    folder.mkdir(exist_ok=True)
    about = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", code)
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        wheel.writestr(
            f"{about}/METADATA", "\n".join(lines + [f"Requires-Dist: {n}" for n in needs])
        )
        wheel.writestr(f"{about}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{about}/RECORD", "")
    return f"--no-index\n--find-links {folder}\n"
