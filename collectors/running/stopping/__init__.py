"""The one way in which sgxprof stops a program, whatever the reason.

The guard process runs this package after sgxprof has been killed. So that it starts at once, the
package imports only the standard library and its own modules.
"""
