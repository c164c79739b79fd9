"""The SQL behind the reports. Each function returns rows, and leaves their meaning to its caller."""
