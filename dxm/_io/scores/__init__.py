"""Another system's score matrix, lined up with a data set."""
