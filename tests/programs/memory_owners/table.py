"""Most of its memory is 400 MiB of arrays from load_matrices."""

import numpy as np


def load_matrices():
    matrices = []
    while len(matrices) < 50:
        matrices.append(np.ones((1024, 1024)))
    return matrices


def read_labels():
    return np.arange(2_000_000)


labels, matrices = read_labels(), load_matrices()
print((matrices[0][:200, :200] @ matrices[1][:200, :200]).sum(), labels.sum())
