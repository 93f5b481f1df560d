"""A convolution with the ReLU and 2×2 max pooling that follow it. VGG uses it; it is not public."""
