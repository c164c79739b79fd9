"""Extension points, and the services that actions and plugins build on."""
