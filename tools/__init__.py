"""The command line, the workflows behind it, and the reports. Nothing here is public."""
