"""From scores to ties, and from ties to each query's metric values."""
