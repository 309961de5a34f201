# The OPVM-VIRD dataset's settings: opvm build CARD -o DATASET --recipe opvm-vird
size: [1241, 993]
max_error_px: 2
error_grid: output
height_range_m: [30, 200]
classes: [pedestrian, vehicle]
class_map: opvm-vird
