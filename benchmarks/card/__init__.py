"""`python -m benchmarks card`: as much as ten minutes on a GPU can tell, written down as it comes."""
