"""How the ranks that share one of the libraries' matrices come to the same decisions."""
