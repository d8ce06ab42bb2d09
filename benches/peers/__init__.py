"""What the benchmarks against other tools share."""
