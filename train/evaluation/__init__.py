"""Scores a model as the papers do."""
