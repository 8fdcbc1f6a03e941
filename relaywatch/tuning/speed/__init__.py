"""Times the schedules of two logs against each other."""
