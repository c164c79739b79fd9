"""What can be asked of the history: each route's path, parameters and answer. `endpoints` answers them."""
