"""Who is asking, and which part of the history they may see."""
