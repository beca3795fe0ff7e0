"""What time does to counts: blocks with levels of their own, late sales, and changes in demand."""
