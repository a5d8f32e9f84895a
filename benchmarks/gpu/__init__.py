"""`python -m benchmarks.gpu`: the tests, the sanitizer and the benchmarks of a GPU machine."""
