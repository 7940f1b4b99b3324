"""TIFF through tifffile: plain, ImageJ, OME, GeoTIFF and vendor variants."""
