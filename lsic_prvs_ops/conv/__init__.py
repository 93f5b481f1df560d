"""The convolution engine: activate(conv(inputs * masks) * scale + bias * gate), and its gradients."""
