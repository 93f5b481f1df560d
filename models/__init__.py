"""The two inpainting models: tensors in, tensors out."""

from lsic_prvs_ops.models.lsic.generator import LSIC, LSICOutput
from lsic_prvs_ops.models.lsic.graph import CaptionGraph
from lsic_prvs_ops.models.prvs.generator import PRVS, PRVSOutput

__all__ = ["LSIC", "PRVS", "CaptionGraph", "LSICOutput", "PRVSOutput"]
