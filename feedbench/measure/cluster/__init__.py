"""A run on several hosts: the commands find each other, and their supervisors keep in step."""
