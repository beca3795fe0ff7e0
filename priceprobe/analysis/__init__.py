"""Arrays in, conclusions out: the summary, checks of fit, text, plots and the page."""
