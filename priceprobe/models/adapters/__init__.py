"""Models written with other libraries, as price models."""
