"""Reading the pictures that cameras write."""
