"""Track Results across commits with asv."""
