"""In-memory containers for ratings and partially observed matrices, with splits and filters."""
