"""Training of any network architecture, on the CPU kernels or on a PyTorch device."""
