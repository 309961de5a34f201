"""Who runs a build's stages: this machine's cores, or a cluster."""
