"""The only code that imports MLflow. Each module here is imported when first needed."""

UID_TAG, JOB_TAG = "clfq.uid", "clfq.job"
BUNDLE = "bundle"  # a logged model's folder under data/
TAKES_TAG = "clfq.takes"  # of a model: image or row
