"""PRVS's up-sampling, and the masked transposed convolution. Both run on the convolution engine."""
