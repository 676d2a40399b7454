"""Hold back the writes of a tree of processes, so that it changes no file and cannot tell.

A seccomp filter passes their calls that name a file to one of their ancestors, the holder. It keeps
what they change in a layer over the real files, and lets the kernel carry out any other read.
This needs no privilege and no namespace. If the holder dies, those calls fail.
"""
