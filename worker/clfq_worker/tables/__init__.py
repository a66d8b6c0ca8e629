"""What the steps for tables share."""
