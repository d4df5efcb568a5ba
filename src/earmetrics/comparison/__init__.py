"""`compare`: pairing, one journal, ranking and tables."""
