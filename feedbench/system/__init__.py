"""The host: /proc, cgroups, NVML, process trees, git and files. Any process may use these."""
