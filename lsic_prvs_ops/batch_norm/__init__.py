"""Batch normalisation with the residual sum and activation that follow it. The models use it; it is not public."""
