"""Who runs a build's stages, on this machine or on many, and what is kept of them in case it is interrupted."""
