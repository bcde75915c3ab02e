"""Fits the cost model's constants to timings, and measures its accuracy: see docs/tuning.md."""
