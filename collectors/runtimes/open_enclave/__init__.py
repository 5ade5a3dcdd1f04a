"""Records programs that are built with Open Enclave, or with EGo on top of it."""
