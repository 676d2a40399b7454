"""One adapter for each framework: the only code that knows a framework's internals.

Any process may import these modules, since none imports its framework at the top.
"""
