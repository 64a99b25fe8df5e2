"""What has happened to tickets, and why."""
