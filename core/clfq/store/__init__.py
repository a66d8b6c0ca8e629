"""Content-addressed blobs, and the way of a user's files into them."""
