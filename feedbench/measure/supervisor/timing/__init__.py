"""Runs in the supervisor: decides which steps to take, and turns their times into figures."""
