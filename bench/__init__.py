"""Measures errand beside its rivals. docs/benchmark.md describes the method."""
