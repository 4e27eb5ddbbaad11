"""What linear models and boosters share: a loss as a function of a table of raw scores."""
