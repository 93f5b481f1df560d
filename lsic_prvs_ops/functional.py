"""The operators as functions."""

from lsic_prvs_ops.conv.plain import conv2d, conv_transpose2d
from lsic_prvs_ops.gram.function import gram_matrix, gram_style_loss
from lsic_prvs_ops.node_attention.function import node_attention
from lsic_prvs_ops.partial_conv.function import partial_conv2d
from lsic_prvs_ops.partial_deconv.function import partial_conv_transpose2d, partial_deconv2d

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
