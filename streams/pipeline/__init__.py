"""What both ways of running share: driving the engine, retrying, and storing its output."""
