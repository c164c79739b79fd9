"""What each queue is owed, and what limits it. docs/shares.md gives the rules."""
