"""SRSM: Xu et al., Cross-Media Semantic Matching based on Sparse Representation."""
