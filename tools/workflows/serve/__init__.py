"""`sgxprof serve`: an HTTP server for Prometheus and for the clients of pprof."""
