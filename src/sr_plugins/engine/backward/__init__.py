"""The backward pass on the CPU kernels, inside PyTorch's autograd."""
