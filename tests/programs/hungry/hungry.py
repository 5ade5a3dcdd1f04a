"""Reads more into memory than a small enclave holds."""


def load_model():
    return [bytearray(30 << 20) for _ in range(5)]


model = load_model()
