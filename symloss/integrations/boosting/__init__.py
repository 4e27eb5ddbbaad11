"""What gradient boosting needs of a loss, whichever library grows the trees."""
