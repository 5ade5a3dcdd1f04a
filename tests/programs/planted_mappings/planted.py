import mmap


def plant():
    return mmap.mmap(-1, 48 << 20, flags=mmap.MAP_PRIVATE)


kept = plant()
