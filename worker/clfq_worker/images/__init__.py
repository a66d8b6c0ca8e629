"""What the steps for images share."""
