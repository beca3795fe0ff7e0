"""The rows of `wide.py`, with their inputs and yardsticks. Files go in the working folder."""
