"""People's decisions about pairs."""
