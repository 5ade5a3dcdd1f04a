"""`sgxprof sweep`: records a program for every choice of some parameters, with the runs interleaved."""
