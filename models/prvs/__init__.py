"""Li et al., "Progressive Reconstruction of Visual Structure for Image Inpainting", ICCV 2019."""
