"""Every flight that left New York in 2013: the data of the demo and of the benchmarks."""
