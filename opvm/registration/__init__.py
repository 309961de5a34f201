"""Registration across the spectra: tie points, the rig, the error estimate and warping."""
