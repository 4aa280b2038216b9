"""Models fitted to all of a user's data, by the same training code as a benchmark."""
