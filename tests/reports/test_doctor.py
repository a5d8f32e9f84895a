from vreid_infer.backends.cuda import driver
from vreid_infer.cli.entry import main
from vreid_infer.reports import doctor


def test_doctor_finds_clashing_runtimes(monkeypatch, capsys):
    monkeypatch.setattr(driver, "gpu_count", lambda: 0)
    assert main(["doctor"]) == 0 and "runs the model small" in capsys.readouterr().out
    monkeypatch.setattr(doctor, "version_of", {"onnxruntime": "1.30", "onnxruntime-gpu": "1.32"}.get)
    assert main(["doctor"]) == 1
    assert (
        "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
        in capsys.readouterr().out
    )
