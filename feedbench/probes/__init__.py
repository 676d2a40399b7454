"""One kind of evidence each. A probe listens to events, knows no framework, and writes records.

They run in a rank and its workers, and so import only the standard library at the top.
"""
