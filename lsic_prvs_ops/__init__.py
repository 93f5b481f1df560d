"""Fused PyTorch kernels for image inpainting."""

from lsic_prvs_ops import functional, reference
from lsic_prvs_ops.conv.plain import Conv2d, ConvTranspose2d
from lsic_prvs_ops.gram.module import GramStyleLoss
from lsic_prvs_ops.node_attention.module import NodeAttentionFusion
from lsic_prvs_ops.partial_conv.module import PartialConv1d, PartialConv2d, PartialConv3d
from lsic_prvs_ops.partial_deconv.module import PartialConvTranspose2d, PartialDeconv2d
from lsic_prvs_ops.runtime.explain import explain
from lsic_prvs_ops.runtime.routes import use_route

__all__ = [
    "Conv2d",
    "ConvTranspose2d",
    "GramStyleLoss",
    "NodeAttentionFusion",
    "PartialConv1d",
    "PartialConv2d",
    "PartialConv3d",
    "PartialConvTranspose2d",
    "PartialDeconv2d",
    "explain",
    "functional",
    "reference",
    "use_route",
]
