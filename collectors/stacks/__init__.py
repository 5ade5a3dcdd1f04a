"""Turns the addresses in sampled stacks into named frames, and says whose code each frame is."""
