"""What dxm does with any method: fit it, encode in blocks, score and store."""
