# OPVM-VIRD's two classes, and the names that FLIR, M3FD, VEDAI, DroneVehicle, LLVIP and annotators use for them.
# Letter case, spaces, hyphens and underscores do not matter.
classes:
  pedestrian: [pedestrians, person, persons, people, human, man, woman, child, rider, cyclist, 行人, 人]
  vehicle:
    [
      vehicles, car, cars, automobile, suv, van, pickup, truck, lorry, bus, trailer, tractor,
      camping car, camping, camper, freight car, feright car, feright, truvk,
      motorcycle, motorbike, motor, scooter, bicycle, bike, tricycle,
      other vehicle, other, others, 车辆, 汽车, 车,
    ]
drop: [dog, deer, lamp, light, sign, hydrant, skateboard, stroller, train, boat, ship, plane, "*"]
