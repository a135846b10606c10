"""A whole sweep for other tools to show: the HTML report, and MLflow. Text and CSV are in `results/`."""
