"""Plain data that every layer shares: Scenario, Result, Comparison, findings, units and errors."""
