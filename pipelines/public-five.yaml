# FLIR, M3FD, VEDAI, DroneVehicle and LLVIP as one dataset of pedestrians and vehicles:
#   opvm import flir FLIR -o DATASET --recipe public-five
# and likewise for m3fd, vedai, dronevehicle and llvip.
classes: [pedestrian, vehicle]
class_map: opvm-vird
