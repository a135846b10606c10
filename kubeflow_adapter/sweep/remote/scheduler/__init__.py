"""`--scheduler kubernetes`: one light Job runs our own loop, and starts each trial as a Job that it owns."""
