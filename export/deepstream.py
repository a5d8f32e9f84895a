"""A model for DeepStream's nvtracker, with the settings that make each of its two trackers use it."""

import json
from dataclasses import dataclass
from pathlib import Path

from vreid_infer.export.stored_record import require_replaceable, would_replace
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.files import write_files

REASSOCIATION, DEEPSORT = 2, 1  # values of reidType
# Without a weight, which is 0 by default, a tracker computes the vectors and ignores them.
FOR_NVDCF = """\
TrajectoryManagement:
  enableReAssoc: 1
  matchingScoreWeight4ReidSimilarity: 0.5
  matchingScoreWeight4TrackletSimilarity: 0.5
  minMatchingScore4ReidSimilarity: 0.5
  reidExtractionInterval: 8
"""
FOR_NVDEEPSORT = """\
DataAssociator:
  matchingScoreWeight4ReidSimilarity: 0.5
  minMatchingScore4ReidSimilarity: 0.5
"""


@dataclass(frozen=True)
class DeepStreamModel:
    """Where a model and its settings go."""

    folder: Path
    fingerprint: str

    @property
    def settings(self) -> Path:
        """Those for NvDCF, which name the model's file."""
        return self.folder / "reid.yml"

    @property
    def model(self) -> Path:
        """DeepStream keeps its engine beside this file, so new weights need a new name."""
        return (self.folder / f"vreid-{self.fingerprint}.onnx").resolve()

    def require_place(self, info: ModelInfo, overwrite: bool) -> None:
        """Without `overwrite`, refuse a folder that holds another model's settings."""
        if overwrite:
            return
        require_replaceable(self.model, info)
        for settings in self.settings, self._deepsort_settings:
            if settings.is_file() and info.fingerprint.encode() not in settings.read_bytes():
                raise would_replace(settings, "the settings of another model")

    def write(self, content: bytes, info: ModelInfo, max_batch: int) -> None:
        """Write the ONNX file, and the sections of an nvtracker configuration for each tracker."""
        nvdcf = self._reid_section(REASSOCIATION, info, max_batch) + FOR_NVDCF
        deepsort = self._reid_section(DEEPSORT, info, max_batch) + FOR_NVDEEPSORT
        write_files(
            {self.settings: nvdcf.encode(), self._deepsort_settings: deepsort.encode(), self.model: content}
        )

    @property
    def _deepsort_settings(self) -> Path:
        return self.folder / "reid-deepsort.yml"

    def _reid_section(self, kind: int, info: ModelInfo, max_batch: int) -> str:
        return f"""\
%YAML:1.0
ReID:
  reidType: {kind}
  batchSize: {max_batch}
  workspaceSize: 1000
  reidFeatureSize: {info.dim}
  reidHistorySize: 100
  inferDims: [3, {info.shape[0]}, {info.size}]
  networkMode: 0
  inputOrder: 0
  colorFormat: 0
  offsets: [0.0, 0.0, 0.0]
  netScaleFactor: 1.0
  keepAspc: 0
  addFeatureNormalization: 0
  onnxFile: {json.dumps(str(self.model), ensure_ascii=False)}
  modelEngineFile: {json.dumps(f"{self.model}_b{max_batch}_gpu0_fp32.engine", ensure_ascii=False)}
"""
