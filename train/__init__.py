"""All that touches files and flags: training, checkpoints, inpainting, evaluation and the command."""
