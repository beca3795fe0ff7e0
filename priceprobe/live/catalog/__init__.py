"""A live test of many groups: its plan, its log, and what they come to."""
