"""The steps of a cycle. A job is admitted once; then the others are tried for it in turn, until one succeeds."""
