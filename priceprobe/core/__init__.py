"""What every part shares: checks, errors, mechanisms, specs and limits. Nothing here needs torch."""
