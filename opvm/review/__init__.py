"""People's decisions about pairs, the page on which they make them, and the dataset's report."""
