"""What several methods use: preprocessing, moments, distances and the pair score."""
