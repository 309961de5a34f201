"""`opvm build`: takes a flight through every stage and into a dataset."""
