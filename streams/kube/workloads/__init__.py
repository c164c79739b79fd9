"""The kinds of workload, and what their objects say about their pods."""
