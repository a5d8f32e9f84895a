"""Speed, memory and accuracy measurements. docs/benchmarks.md has their commands and results."""
