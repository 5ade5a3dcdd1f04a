"""Records programs under Occlum, a library OS for SGX enclaves."""
