"""Works out why free GPUs are idle, from the pods that wait."""
