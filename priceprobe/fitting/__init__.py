"""Demand and revenue curves from field data."""
