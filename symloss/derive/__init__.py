"""From a definition to its loss, stable form and derivatives, with every step recorded."""
