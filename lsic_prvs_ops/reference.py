"""The functions of lsic_prvs_ops.functional in plain PyTorch, for any device and for float64 too."""

from torch.nn.functional import conv2d, conv_transpose2d

from lsic_prvs_ops.gram.reference import gram_matrix, gram_style_loss
from lsic_prvs_ops.node_attention.reference import node_attention
from lsic_prvs_ops.partial_conv.reference import partial_conv2d
from lsic_prvs_ops.partial_deconv.reference import partial_conv_transpose2d, partial_deconv2d

__all__ = [
    "conv2d",
    "conv_transpose2d",
    "gram_matrix",
    "gram_style_loss",
    "node_attention",
    "partial_conv2d",
    "partial_conv_transpose2d",
    "partial_deconv2d",
]
