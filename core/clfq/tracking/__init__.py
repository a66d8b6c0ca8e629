"""The only code that imports MLflow. Each module here is imported when first needed."""
