"""The default packing plugin."""
