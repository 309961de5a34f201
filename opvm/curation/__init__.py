"""Which frames are worth keeping, and which split each pair goes to."""
