"""Choosing a route, loading the extensions and launching kernels."""
