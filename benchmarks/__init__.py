"""Times every interface beside plain PyTorch. Run `python -m benchmarks --help`."""
