"""Partial convolution: masking, convolution, renormalisation, bias and mask update."""
