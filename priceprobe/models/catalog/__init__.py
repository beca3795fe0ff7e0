"""Models of many groups at once."""
