"""Linear models of any loss, behind `symloss.integrations.scipy`."""
