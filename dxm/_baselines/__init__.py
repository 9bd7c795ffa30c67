"""The methods that the SRSM and SliM2 papers compare with."""
