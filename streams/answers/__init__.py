"""What reports return, and its wording. A command shows these without loading what computes them."""
