"""Images: from bytes to pixels, and from pixels to training batches."""
