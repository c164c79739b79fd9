"""Lists and watches objects, and batches their events into frames."""
