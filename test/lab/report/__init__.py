"""What runs yield, as figures, tables, files and pictures."""
