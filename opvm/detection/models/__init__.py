"""YOLOv8, and the blocks that fuse two of its backbones."""
