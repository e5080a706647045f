"""NVFP4 quantization and the row ring."""
