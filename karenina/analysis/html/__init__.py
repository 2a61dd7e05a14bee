"""A report as one page that works offline. All but its table of answers reads without JavaScript."""
