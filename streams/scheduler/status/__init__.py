"""Says why jobs wait, in events and in the status of pods, PodGroups and Queues."""
