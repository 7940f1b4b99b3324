"""The simulated scenes, microscope and camera that `restore` learns from, on any PyTorch device."""
