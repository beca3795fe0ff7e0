"""Policies for many groups at once."""
