"""Many devices: finding the nodes, starting the processes, and keeping them in step."""
