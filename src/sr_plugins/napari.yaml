name: sr-plugins
display_name: Super-resolution
categories: [Image Processing]
contributions:
  commands:
    - id: sr-plugins.upscale
      title: Upscale
      python_name: sr_plugins.napari.upscale:UpscaleWidget
    - id: sr-plugins.preview
      title: Preview
      python_name: sr_plugins.napari.preview:PreviewWidget
    - id: sr-plugins.check
      title: Check
      python_name: sr_plugins.napari.check:CheckWidget
    - id: sr-plugins.train
      title: Train
      python_name: sr_plugins.napari.train:TrainWidget
    - id: sr-plugins.directory
      title: Directory
      python_name: sr_plugins.napari.directory:DirectoryWidget
    - id: sr-plugins.stack
      title: Make a noisy stack of filaments
      python_name: sr_plugins.napari.samples:create_stack
    - id: sr-plugins.pair
      title: Make a coarse and a sharp image of one scene
      python_name: sr_plugins.napari.samples:create_pair
    - id: sr-plugins.read
      title: Read an image with its calibration and channels
      python_name: sr_plugins.napari.files:get_reader
    - id: sr-plugins.write
      title: Write layers with their calibration and channels
      python_name: sr_plugins.napari.files:write_layers
  readers:
    - command: sr-plugins.read
      accepts_directories: true
      filename_patterns: [
        "*.apng", "*.avi", "*.avif", "*.bmp", "*.btf", "*.czi", "*.dcm", "*.dicom", "*.dm3",
        "*.dm4", "*.fit", "*.fits", "*.fts", "*.gif", "*.heic", "*.heif", "*.hif", "*.ima",
        "*.jfif", "*.jpe", "*.jpeg", "*.jpg", "*.lif", "*.lsm", "*.map", "*.mkv", "*.mov", "*.mp4",
        "*.mrc", "*.mrcs", "*.nd2", "*.ndpi", "*.nii", "*.nii.gz", "*.npy", "*.ome.btf", "*.ome.tif",
        "*.ome.tiff", "*.ome.zarr", "*.png", "*.qptiff", "*.rec", "*.st", "*.svs", "*.tif",
        "*.tiff", "*.webm", "*.webp", "*.zarr"
      ]
  writers:
    - command: sr-plugins.write
      display_name: OME-Zarr, calibrated
      layer_types: ["image*", "labels*"]
      filename_extensions: [.ome.zarr]
    - command: sr-plugins.write
      display_name: OME-TIFF, calibrated
      layer_types: ["image*", "labels*"]
      filename_extensions: [.ome.tif, .ome.tiff]
  widgets:
    - command: sr-plugins.upscale
      display_name: Upscale
      tabify: true
    - command: sr-plugins.preview
      display_name: Preview
      tabify: true
    - command: sr-plugins.check
      display_name: Check
      tabify: true
    - command: sr-plugins.train
      display_name: Train
      tabify: true
    - command: sr-plugins.directory
      display_name: Directory
      tabify: true
  menus:
    napari/layers/transform:
      - command: sr-plugins.upscale
      - command: sr-plugins.train
      - command: sr-plugins.directory
    napari/layers/visualize:
      - command: sr-plugins.preview
    napari/layers/measure:
      - command: sr-plugins.check
  sample_data:
    - command: sr-plugins.stack
      key: stack
      display_name: Simulated filaments (noisy stack)
    - command: sr-plugins.pair
      key: pair
      display_name: Simulated filaments (coarse and sharp pair)
