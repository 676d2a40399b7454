"""The host, with no knowledge of loaders: /proc, cgroups, NVML, process trees, git and files."""
