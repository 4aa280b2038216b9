"""The width of the SIMD vector type."""

LANES = 16
