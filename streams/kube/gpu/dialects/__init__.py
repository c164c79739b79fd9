"""One module for each way in which clusters advertise and request GPUs, and what several share."""
