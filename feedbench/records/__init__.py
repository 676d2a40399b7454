"""The plain data that passes from measuring to analysis and reports."""
