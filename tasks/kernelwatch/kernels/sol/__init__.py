"""Sol-Attn: block-sparse attention for video."""
