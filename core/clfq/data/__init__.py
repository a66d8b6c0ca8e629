"""What a dataset is, apart from its bytes: paths, labels and splits."""
