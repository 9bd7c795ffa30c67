"""Deep supervised cross-modal retrieval. It uses only the public names of dxm."""
