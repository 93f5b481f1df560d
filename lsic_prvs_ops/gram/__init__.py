"""The Gram matrix and the style loss on it."""
