"""The sums along nine diagonals that turn scores between pixels into scores between 3×3 patches. It is not public."""
