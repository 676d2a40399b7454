"""Pure functions of Results."""
