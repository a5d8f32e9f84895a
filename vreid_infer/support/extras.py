"""Optional packages, and the command that installs a missing one."""

import importlib
from importlib.util import find_spec
from typing import Any, Literal

_TRAINING_PACKAGES = ("torch", "timm", "safetensors", "cv2")
_PACKAGES = {"train": _TRAINING_PACKAGES, "export": (*_TRAINING_PACKAGES, "onnxscript")}


def require_extra(extra: Literal["train", "export"]) -> None:
    """Raise `ImportError` with the install command if a package of this extra is missing. Imports none."""
    missing = [name for name in _PACKAGES[extra] if find_spec(name) is None]
    if missing:
        raise ImportError(f"this needs {', '.join(missing)}. {install_hint(extra)}")


def import_extra(module: str, extra: str) -> Any:
    """Import an optional module, or raise `ImportError` with the command that installs `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"this needs {module} ({error}). {install_hint(extra)}") from error


def install_hint(extra: str) -> str:
    """The sentence that tells a user how to install an extra."""
    return f"In the vreid-infer checkout, run: pip install '.[{extra}]'"
