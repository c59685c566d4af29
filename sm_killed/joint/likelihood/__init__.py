"""From a panel to a table of sites, and from its integrals to a likelihood."""
