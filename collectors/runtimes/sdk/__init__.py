"""Records programs that are built with Intel's SGX SDK."""
