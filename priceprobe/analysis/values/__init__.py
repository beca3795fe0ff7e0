"""From the values of sales to evidence about their mean at each price."""
