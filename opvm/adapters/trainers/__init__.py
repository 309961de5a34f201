"""A module a layout. Each has `write(selection, delivery)`."""
