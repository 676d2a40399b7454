"""`python -m feedbench`, which is the same as the `feedbench` command."""

from feedbench.cli import main

if __name__ == "__main__":
    main()
