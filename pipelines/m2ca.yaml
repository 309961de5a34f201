# The M2CA-FFM paper's training settings: opvm train DATASET --model m2ca --recipe m2ca -o RUN
epochs: 250
imgsz: 640
batch: 16
runs: 5
optimiser: adamw
learning_rate: 0.001
weight_decay: 0.0005
augmentation: {mosaic: 1.0, flip_horizontal: 0.5, hue: 0, saturation: 0, value: 0}

# Where the paper is silent, YOLOv8's defaults.
momentum: 0.937
patience: 100
small_boxes: false
