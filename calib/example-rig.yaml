# Written by opvm calibrate
# Lenses follow OpenCV's model, with pixel centres at whole numbers. Uncertainties are one standard deviation.
# A point p in the thermal camera's frame is at rotation * p + translation in the visible camera's.
opvm_rig: 1
serial: SIM00000
model: Simulated dual camera
thermal_encoding: grey
thermal:
  width: 640
  height: 512
  fx: 770.4517696717406
  fy: 770.4517696717406
  cx: 324.68869220383743
  cy: 251.63234482464003
  distortion: {k1: -0.13988633520224825, k2: 0.04963567507951469, p1: 0.0007887028575203876, p2: -0.0004928225573966154, k3: 0.0}
  quality:
    model: f cx cy k1 k2 p1 p2
    views: 18
    rms_px: 0.01889
    holdout_rms_px: 0.01896
    correction_error_px: 0.01269
    coverage: 0.7778
    uncertainty: {fx: 0.08829, fy: 0.08, cx: 0.1067, cy: 0.06413, k1: 0.0005387, k2: 0.001975, p1: 2.307e-05, p2: 3.3e-05,
      k3: 0.0}
visible:
  width: 1920
  height: 1080
  fx: 1386.628822405597
  fy: 1386.628822405597
  cx: 959.4907661991834
  cy: 539.5263308609054
  distortion: {k1: 0.0, k2: 0.0, p1: 0.0, p2: 0.0, k3: 0.0}
  quality:
    model: f cx cy
    views: 18
    rms_px: 0.009257
    holdout_rms_px: 0.009273
    correction_error_px: 0.009682
    coverage: 0.4217
    uncertainty: {fx: 0.05335, fy: 0.04976, cx: 0.09282, cy: 0.07709, k1: 9.869e-05, k2: 0.0003532, p1: 2.222e-05, p2: 2.317e-05,
      k3: 0.0}
thermal_to_visible:
  rotation_vector_rad: [0.00886952169599993, 0.015757852995730574, 0.010407098450346606]
  translation: [-1.0501276069094609e-06, 1.0185624478998712e-05, -0.0003543221380517114]
  translation_unit: m
  stereo_rms_px: 0.0198
  rig_error_px: 0.0424
