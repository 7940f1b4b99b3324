"""The napari plugin. It holds no image logic, and imports the models only in worker threads."""
