"""What comes off the aircraft: finding and pairing files, video, time alignment and logs."""
