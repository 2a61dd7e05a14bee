"""The other path by which biocypher/karenina's tutorials import `ManualTraces`."""

from karenina.schemas.recorded import ManualTraces

__all__ = ["ManualTraces"]
