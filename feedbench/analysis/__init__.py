"""What the commands share, as pure functions: intervals, trends and the findings of one launch."""
