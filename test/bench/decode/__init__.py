"""A package, so that its modules do not clash with those of the other benchmarks."""
