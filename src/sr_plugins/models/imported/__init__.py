"""Other people's networks: ONNX files, checkpoints that spandrel knows, and bioimage.io packages.

    a file --sources--> ModelFile --profiling, in a child process--> Profile --model--> a back end

The model file is self-contained, so it is saved and installed like any other. Its profile says how
to run it, and is cached.
"""
