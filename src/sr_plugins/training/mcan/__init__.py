"""The MCAN trainer. Needs PyTorch."""
