"""From rows to conclusions: statistics, data frames and the HTML report."""
