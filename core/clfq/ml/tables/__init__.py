"""Tables: from cells as people write them to features, and from features to a model."""
