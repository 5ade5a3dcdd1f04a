"""Which descriptors a recorded program inherits."""

import os

from sgxprof.collectors.running.given_descriptors import GivenDescriptors


def test_a_descriptor_that_a_library_opens_later_is_not_handed_on():
    reader, writer = os.pipe()
    try:
        os.set_inheritable(writer, True)
        assert writer not in GivenDescriptors(["true"]).inherited_fds()
    finally:
        os.close(reader)
        os.close(writer)
