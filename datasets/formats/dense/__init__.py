"""Named arrays, in npz and HDF5 files."""
