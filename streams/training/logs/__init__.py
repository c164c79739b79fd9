"""Links to a job's logs."""
