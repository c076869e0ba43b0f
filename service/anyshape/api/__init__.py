"""The HTTP interface: routes, their models and their guards."""
