"""Resolves the dependencies for each platform that has a GPU, from wheels alone, and checks the choices."""

import subprocess
import sys
from pathlib import Path

import tomllib
from packaging.requirements import Requirement
from packaging.version import Version

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
# The wheel's tag, Python, and the kernel's release, by which a Jetson is known.
PLATFORMS = {
    "x86": ("x86_64-manylinux_2_35", "3.14", "6.8.0-generic"),
    "JetPack 6": ("aarch64-manylinux_2_35", "3.10", "5.15.148-tegra"),
    "JetPack 7": ("aarch64-manylinux_2_39", "3.12", "6.8.12-tegra"),
}


def resolve(platform: str, *extras: str) -> dict[str, Version]:
    tag, python, release = PLATFORMS[platform]
    markers = {"sys_platform": "linux", "platform_machine": tag.split("-")[0]}
    markers |= {"python_version": python, "platform_release": release}
    lines = PROJECT["dependencies"] + [
        line for extra in extras for line in PROJECT["optional-dependencies"][extra]
    ]
    wanted = []
    for requirement in map(Requirement, lines):
        applies = not requirement.marker or requirement.marker.evaluate(markers)
        if applies and requirement.name != "tensorrt":  # which is a script that fetches its wheels
            requirement.marker = None
            wanted.append(str(requirement))
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "-q", "--no-header", "--no-annotate"]
    command += ["--only-binary", ":all:", "--python-platform", tag, "--python-version", python]
    pins = subprocess.check_output(command, input="\n".join(wanted), text=True).split()
    chosen = {name: Version(version) for name, version in (pin.split("==") for pin in pins)}
    shown = [
        pin for pin in pins if pin.startswith(("onnxruntime", "cuda-bindings", "numpy", "torch=", "opencv"))
    ]
    print(f"{platform} [{', '.join(extras)}]: {' '.join(shown)}")
    return chosen


for extra in "tensorrt", "gpu":
    x86 = resolve("x86", extra)
    assert x86["nvidia-cuda-nvrtc"].major == x86["cuda-bindings"].major and "onnxruntime" not in x86

for platform, cuda in ("JetPack 6", 12), ("JetPack 7", 13):
    jetson = resolve(platform, "tensorrt", "gpu")
    assert jetson["cuda-bindings"].major == cuda and jetson["cuda-bindings"] >= Version("12.9.1")
    assert jetson["numpy"].major == 1
    assert not Version("1.21") <= jetson["onnxruntime"] < Version("1.25")
    assert not [name for name in jetson if name.startswith(("opencv", "nvidia-"))]  # JetPack has its own

assert not [name for name in resolve("JetPack 6", "train") if name.startswith(("torch", "nvidia-"))]
assert "torch" in resolve("JetPack 7", "train")
