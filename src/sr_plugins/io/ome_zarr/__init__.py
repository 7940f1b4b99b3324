"""OME-Zarr up to 0.5: images, their labels, and plates and other collections."""
