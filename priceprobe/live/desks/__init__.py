"""What `Experiment` does in one way for one product, and in another for a catalog."""
