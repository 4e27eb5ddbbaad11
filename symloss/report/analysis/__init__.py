"""What can be said about a derived loss, as mathematics. Nothing here knows how it is printed."""
