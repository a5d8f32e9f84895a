import pytest

from vreid_infer.backends import loading
from vreid_infer.backends.loading import open_backend
from vreid_infer.models import formats
from vreid_infer.models.formats import BACKENDS, ONNX, format_of


def test_each_backend_in_the_table_can_be_opened():
    assert set(loading._OPENERS) == set(BACKENDS)


@pytest.mark.parametrize(
    ("name", "backend"),
    [("a.ONNX", "onnxruntime"), ("a.onnx.safetensors", "pytorch"), ("a.Engine", "tensorrt")],
)
def test_a_name_gives_its_format_in_any_letter_case(name, backend):
    assert format_of(name).backends[0] == backend


def test_a_backend_that_cannot_run_the_file_is_refused():
    with pytest.raises(ValueError, match=r"backend for small to be one of 'onnxruntime', got 'pytorch'"):
        open_backend(None, "cpu", 1, "pytorch")


def test_a_second_runtime_needs_only_its_name_in_the_table_and_an_opener(monkeypatch):
    other = open_backend(None, "cpu", 1)
    monkeypatch.setattr(formats, "FORMATS", [ONNX._replace(backends=("onnxruntime", "other"))])
    monkeypatch.setitem(loading._OPENERS, "other", lambda path, device, threads: other)
    assert open_backend(None, "cpu", 1, "other") is other
    assert open_backend(None, "cpu", 1) is not other
